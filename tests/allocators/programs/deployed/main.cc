// Deletes an object twice, and names no function of C's heap.
int main() {
    long *volatile number = new long;
    delete number;
    delete number; // NOLINT(clang-analyzer-cplusplus.NewDelete)
}
