// Replaces only the basic operators, with blocks that malloc would not recognise. Every other form
// must then go through them.
#include <cstdio>
#include <cstdlib>
#include <new>

static int news, deletes;
static const std::size_t prefix = 48;

void *operator new(std::size_t size) {
    news++;
    char *start = static_cast<char *>(std::malloc(size + prefix));
    return start + prefix;
}

void operator delete(void *block) noexcept {
    deletes++;
    std::free(static_cast<char *>(block) - prefix); // NOLINT(clang-analyzer-*)
}

// NOLINTBEGIN(clang-analyzer-*): the analyser does not know about the prefix.
int main() {
    news = deletes = 0;
    ::operator delete(::operator new(24), std::size_t{24});
    ::operator delete[](::operator new[](24));
    ::operator delete[](::operator new[](24), std::size_t{24});
    ::operator delete(::operator new(24, std::nothrow), std::nothrow);
    ::operator delete[](::operator new[](24, std::nothrow), std::nothrow);
    std::printf("%d %d\n", news, deletes);
}
// NOLINTEND(clang-analyzer-*)
