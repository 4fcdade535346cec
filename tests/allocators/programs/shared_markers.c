/* Exits with 0 if touching shared memory under a guard marker faults. */
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#define GUARD_INSTALL 102

static void on_fault(int number) {
    _exit(number != SIGSEGV);
}

int main(void) {
    volatile char *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    signal(SIGSEGV, on_fault);
    madvise((void *)page, (size_t)getpagesize(), GUARD_INSTALL);
    return 1 + *page;
}
