/* Does nothing: the harness runs it to try the launcher, or to see who serves its malloc. */
int main(void) {
    return 0;
}
