// Code that is built without the pass.
extern "C" void catch_elsewhere(void (*body)()) {
    try {
        body();
    } catch (...) { // NOLINT(bugprone-empty-catch)
    }
}
