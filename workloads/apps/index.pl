# Indexes a text's word pairs, and prints a digest of the index.
use strict;
use warnings;

my %followers;
while (my $line = <>) {
    my @words = $line =~ /(\w+)/g;
    push @{ $followers{ $words[ $_ - 1 ] }{ $words[$_] } }, "$.:$_" for 1 .. $#words;
}

my ($pairs, $digest) = (0, 0);
for my $word (sort keys %followers) {
    my $after = delete $followers{$word};
    for my $next (sort keys %$after) {
        my $entry = join ' ', ucfirst $word, $next, @{ $after->{$next} };
        $digest = ($digest * 31 + unpack '%32C*', $entry) % 1_000_000_007;
        $pairs++;
    }
}
print "$pairs $digest\n";
