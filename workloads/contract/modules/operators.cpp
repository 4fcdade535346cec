/* The bodies of the C++ cases that cxx.c declares. Operators are called by name, because the
 * compiler may leave out the allocation of a new-expression. */
#include "../growth.h"

#include <array>
#include <map>
#include <new>
#include <string>
#include <vector>

namespace {

using std::align_val_t;
using std::nothrow;

struct Form {
    const char *name;
    bool aligned;
    bool throws;
    void *(*create)(size_t size, align_val_t alignment);
    void (*destroy)(void *block, size_t size, align_val_t alignment);
};

#define FORM(name, aligned, throws, create, destroy)                                               \
    Form {                                                                                         \
        name, aligned, throws, [](size_t n, [[maybe_unused]] align_val_t a) { return create; },    \
            [](void *p, [[maybe_unused]] size_t n, [[maybe_unused]] align_val_t a) { destroy; }    \
    }

constexpr std::array unsized_forms{
    FORM("new", false, true, operator new(n), operator delete(p)),
    FORM("new[]", false, true, operator new[](n), operator delete[](p)),
    FORM("nothrow new", false, false, operator new(n, nothrow), operator delete(p, nothrow)),
    FORM("nothrow new[]", false, false, operator new[](n, nothrow), operator delete[](p, nothrow)),
    FORM("nothrow new, plain delete", false, false, operator new(n, nothrow), operator delete(p)),
    FORM("aligned new", true, true, operator new(n, a), operator delete(p, a)),
    FORM("aligned new[]", true, true, operator new[](n, a), operator delete[](p, a)),
    FORM("aligned nothrow new", true,
         false, operator new(n, a, nothrow), operator delete(p, a, nothrow)),
    FORM("aligned nothrow new[]", true,
         false, operator new[](n, a, nothrow), operator delete[](p, a, nothrow)),
};

constexpr std::array sized_forms{
    FORM("new", false, true, operator new(n), operator delete(p, n)),
    FORM("new[]", false, true, operator new[](n), operator delete[](p, n)),
    FORM("nothrow new", false, false, operator new(n, nothrow), operator delete(p, n)),
    FORM("aligned new", true, true, operator new(n, a), operator delete(p, n, a)),
    FORM("aligned new[]", true, true, operator new[](n, a), operator delete[](p, n, a)),
};

constexpr size_t impossible = PTRDIFF_MAX - 4095;
constexpr align_val_t cache_line{64};

void round_trip(const Form &form, size_t size, size_t alignment) {
    void *block = hide(form.create(size, align_val_t{alignment}));
    REQUIRE(block, "%s returned null for %zu bytes", form.name, size);
    size_t needed = form.aligned ? alignment : size >= 16 ? 16 : 1;
    REQUIRE(reinterpret_cast<uintptr_t>(block) % needed == 0,
            "%s returned %zu bytes not aligned to %zu", form.name, size, needed);
    if (size > 0)
        static_cast<char *>(block)[0] = static_cast<char *>(block)[size - 1] = 1;
    form.destroy(block, size, align_val_t{alignment});
}

void try_every_size(const Form &form, size_t largest) {
    step("pairing %s with its delete, for sizes up to %zu", form.name, largest);
    form.destroy(nullptr, 16, cache_line);
    for (size_t size = 0; size <= largest; size = next_boundary_size(size))
        for (size_t alignment = 8; alignment <= (form.aligned ? 32 * KIB : 8); alignment *= 8)
            round_trip(form, size, alignment);
}

int handler_calls;

void give_up_on_third_call() {
    if (++handler_calls == 3)
        std::set_new_handler(nullptr);
}

struct OutOfBudget : std::bad_alloc {};

[[noreturn]] void throw_out_of_budget() {
    throw OutOfBudget();
}

/* Makes an impossible request, and describes the outcome in words. */
const char *attempt(const Form &form) {
    step("calling %s for an impossible size", form.name);
    try {
        return hide(form.create(hide_size(impossible), cache_line)) ? "a block" : "null";
    } catch (const OutOfBudget &) {
        return "the handler's exception";
    } catch (const std::bad_alloc &) {
        return "bad_alloc";
    }
}

void require_failure(const Form &form, const char *thrown) {
    const char *result = attempt(form);
    REQUIRE(strcmp(result, form.throws ? thrown : "null") == 0, "%s gave %s", form.name, result);
}

struct AllocatesWhenDestroyed {
    std::vector<char> held = std::vector<char>(200);
    ~AllocatesWhenDestroyed() {
        exercise(1, 10, 10);
    }
};

void *use_thread_local(void *unused) {
    thread_local AllocatesWhenDestroyed object;
    hide(object.held.data());
    return unused;
}

} // namespace

extern "C" {

void cxx_new_and_delete() {
    for (const Form &form : unsized_forms)
        try_every_size(form, 256 * KIB);
    ok("%zu pairs of operators work", unsized_forms.size());
}

void cxx_sized_delete() {
    for (const Form &form : sized_forms)
        try_every_size(form, 8 * MIB);
    ok("accepted at every boundary up to 8 MiB");
}

void cxx_new_failure() {
    for (const Form &form : unsized_forms) {
        require_failure(form, "bad_alloc");
        handler_calls = 0;
        std::set_new_handler(give_up_on_third_call);
        require_failure(form, "bad_alloc");
        REQUIRE(handler_calls == 3, "%s called the handler %d times, not until it gave up",
                form.name, handler_calls);
    }
    ok("the handler ran; then bad_alloc, or null from nothrow");
}

void cxx_new_handler_throws() {
    std::set_new_handler(throw_out_of_budget);
    for (const Form &form : unsized_forms)
        require_failure(form, "the handler's exception");
    exercise(1, 100, 20);
    ok("the caller caught it, or got null from nothrow");
}

void cxx_thread_local_destructors() {
    require_level_over_threads(10000, use_thread_local);
}

void cxx_static_destructor() {
    static std::map<int, std::string> table;
    for (int i = 0; i < 500000; i++)
        table.emplace_hint(table.end(), i, std::string(40, 'x'));
    ok("%zu blocks freed", 2 * table.size());
}
}
