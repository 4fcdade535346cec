"""The heap cases of NIST's Juliet test suite, from a tree that the user has built."""
