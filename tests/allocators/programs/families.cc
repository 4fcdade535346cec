// `families MAKE END SIZE` allocates a block in one way and frees it in another.
#include <cstdlib>
#include <new>
#include <string_view>

static constexpr std::align_val_t alignment{64};

static void *make(std::string_view how, size_t size) {
    return how == "new"                     ? operator new(size)
           : how == "new nothrow"           ? operator new(size, std::nothrow)
           : how == "new aligned"           ? operator new(size, alignment)
           : how == "new aligned nothrow"   ? operator new(size, alignment, std::nothrow)
           : how == "array"                 ? operator new[](size)
           : how == "array nothrow"         ? operator new[](size, std::nothrow)
           : how == "array aligned"         ? operator new[](size, alignment)
           : how == "array aligned nothrow" ? operator new[](size, alignment, std::nothrow)
                                            : malloc(size);
}

// NOLINTBEGIN(clang-analyzer-unix.MismatchedDeallocator)
static void end(std::string_view how, void *block, size_t size) {
    how == "new"                     ? operator delete(block)
    : how == "new sized"             ? operator delete(block, size)
    : how == "new nothrow"           ? operator delete(block, std::nothrow)
    : how == "new aligned"           ? operator delete(block, size, alignment)
    : how == "new aligned nothrow"   ? operator delete(block, alignment, std::nothrow)
    : how == "array"                 ? operator delete[](block)
    : how == "array sized"           ? operator delete[](block, size)
    : how == "array nothrow"         ? operator delete[](block, std::nothrow)
    : how == "array aligned"         ? operator delete[](block, size, alignment)
    : how == "array aligned nothrow" ? operator delete[](block, alignment, std::nothrow)
    : how == "malloc resized"        ? free(realloc(block, size + 1))
                                     : free(block);
}
// NOLINTEND(clang-analyzer-unix.MismatchedDeallocator)

int main(int count, char **arguments) {
    if (count != 4) {
        return 2;
    }
    size_t size = strtoul(arguments[3], nullptr, 10);
    end(arguments[2], make(arguments[1], size), size);
    // The same places then serve malloc, and must have forgotten their earlier blocks.
    for (int i = 0; i < 50; i++) {
        free(malloc(size));
    }
}
