// Calls operator new.
int main() {
    int *volatile number = new int(1);
    delete number;
    return 0;
}
