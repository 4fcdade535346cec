/* Modules, and the further processes that some cases need. */
#include "contract.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

static const char *own_path(void) {
    static char path[PATH_MAX];
    if (!path[0] && readlink("/proc/self/exe", path, sizeof path - 1) < 0)
        skip("cannot read /proc/self/exe: %s", strerror(errno));
    return path;
}

const char *module_path(const char *name) {
    static char path[PATH_MAX];
    const char *chosen = getenv("CONTRACT_MODULES");
    const char *folder = chosen ? chosen : own_path();
    int length = (int)(chosen ? strlen(chosen) : (size_t)(strrchr(folder, '/') - folder));
    snprintf(path, sizeof path, "%.*s/%s.so", length, folder, name);
    if (access(path, R_OK) != 0)
        skip("%s.so was not built", name);
    return path;
}

void *load_module(const char *name, int flags) {
    void *module = dlopen(module_path(name), flags);
    REQUIRE(module, "dlopen failed: %s", dlerror());
    return module;
}

void *module_symbol(void *module, const char *name) {
    void *address = dlsym(module, name);
    REQUIRE(address, "dlsym failed: %s", dlerror());
    return address;
}

/* LD_PRELOAD cannot quote a space or a colon, so a module is named by an open descriptor. */
static char *preload_setting(Launch launch) {
    static char setting[4 * PATH_MAX];
    const char *current = launch.without_preload ? NULL : getenv("LD_PRELOAD");
    char module[32] = "";
    if (launch.module)
        snprintf(module, sizeof module, " /proc/self/fd/%d",
                 open(module_path(launch.module), O_RDONLY));
    snprintf(setting, sizeof setting, "LD_PRELOAD=%s%s", current ? current : "", module);
    return setting;
}

/* Builds the environment on the stack: after a fork, the allocator may be the thing that hangs. */
void become(Launch launch) {
    char *emulator = getenv("CONTRACT_EMULATOR");
    char *preload = preload_setting(launch);
    size_t inherited = 0;
    while (environ[inherited])
        inherited++;
    char *variables[inherited + 3];
    size_t count = 0;
    if (launch.variable)
        variables[count++] = (char *)launch.variable;
    if (!emulator)
        variables[count++] = preload;
    for (size_t i = 0; i < inherited; i++)
        if (strncmp(environ[i], "LD_PRELOAD=", strlen("LD_PRELOAD=")) != 0)
            variables[count++] = environ[i];
    variables[count] = NULL;

    struct rlimit limit = {launch.address_limit, launch.address_limit};
    if (launch.address_limit && setrlimit(RLIMIT_AS, &limit) != 0)
        skip("cannot set the address-space limit: %s", strerror(errno));
    limit = (struct rlimit){launch.data_limit, launch.data_limit};
    if (launch.data_limit && setrlimit(RLIMIT_DATA, &limit) != 0)
        skip("cannot set the data limit: %s", strerror(errno));
    /* Only the guest's loader may see the preload. */
    char *emulated[] = {emulator, "-E", preload, (char *)own_path(), "--role", (char *)launch.role,
                        NULL};
    char **arguments = emulator ? emulated : emulated + 3;
    execve(arguments[0], arguments, variables);
    skip("cannot start a second process: %s", strerror(errno));
}

Outcome await_child(pid_t child) {
    REQUIRE(child > 0, "fork failed: %s", strerror(errno));
    Outcome outcome = {0};
    int status = 0;
    const char *chosen = getenv("CONTRACT_CHILD_SECONDS");
    double patience = chosen ? strtod(chosen, NULL) : 10;
    for (double deadline = now() + patience; waitpid(child, &status, WNOHANG) == 0;) {
        if (now() > deadline) {
            outcome.hung = true;
            kill(child, SIGKILL);
        }
        usleep(200);
    }
    outcome.succeeded = status == 0;
    outcome.signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    if (outcome.hung)
        snprintf(outcome.summary, sizeof outcome.summary, "hung for %g s", patience);
    else if (outcome.signal)
        snprintf(outcome.summary, sizeof outcome.summary, "died of signal %d (%s)", outcome.signal,
                 strsignal(outcome.signal));
    else
        snprintf(outcome.summary, sizeof outcome.summary, "exited with status %d",
                 WEXITSTATUS(status));
    return outcome;
}

static bool is_kind(const char *line, const char *kind) {
    return strncmp(line, kind, strlen(kind)) == 0;
}

/* The first line is the one that observe wrote, with the time. */
static void read_output(Outcome *outcome, int output) {
    char text[16384] = {0};
    REQUIRE(pread(output, text, sizeof text - 1, 0) >= 0, "pread failed: %s", strerror(errno));
    char *rest = NULL;
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        const char *detail = line + strcspn(line, " ") + 1;
        if (is_kind(line, "skip: "))
            skip("%s", detail);
        else if (is_kind(line, "value: ") && line == text)
            outcome->started = strtod(detail, NULL);
        else if (is_kind(line, "ok: ") || is_kind(line, "fail: "))
            snprintf(outcome->result, sizeof outcome->result, "%s", detail);
        else if (!outcome->message[0] && !is_kind(line, "step: ") && !is_kind(line, "value: "))
            snprintf(outcome->message, sizeof outcome->message, "%s", line);
    }
}

Outcome observe(Launch launch) {
    int output = memfd_create("output", MFD_CLOEXEC);
    if (output < 0)
        skip("memfd_create failed: %s", strerror(errno));
    /* Appending keeps writers in several threads or processes from overwriting each other. */
    fcntl(output, F_SETFL, O_APPEND);
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(output, STDOUT_FILENO);
        dup2(output, STDERR_FILENO);
        measured(now());
        become(launch);
    }
    Outcome outcome = await_child(child);
    read_output(&outcome, output);
    close(output);

    outcome.succeeded = outcome.succeeded && outcome.result[0];
    size_t used = outcome.result[0] && !outcome.signal ? 0 : strlen(outcome.summary);
    if (used == 0)
        snprintf(outcome.summary, sizeof outcome.summary, "%s", outcome.result);
    else if (outcome.message[0])
        snprintf(outcome.summary + used, sizeof outcome.summary - used, ", saying \"%s\"",
                 outcome.message);
    return outcome;
}
