/* Builds the runtime for WebAssembly with no C library. An instance holds one model, so nothing is ever freed. */
#include <stddef.h>
#include <stdint.h>

enum { PAGE_BYTES = 65536 };

/* The linker puts this at the end of the module's own data. */
extern uint8_t __heap_base;

/* Returns zeros, or NULL. JavaScript keeps its texts and answers in such memory too. */
__attribute__((visibility("default"))) void *decoct_allocate(size_t size) {
    static uint64_t used;
    uint64_t start = ((uintptr_t)&__heap_base + used + 15) / 16 * 16;
    uint64_t pages = (start + size + PAGE_BYTES - 1) / PAGE_BYTES, had = __builtin_wasm_memory_size(0);
    if (pages > had && __builtin_wasm_memory_grow(0, (size_t)(pages - had)) == SIZE_MAX) return NULL;
    used = start + size - (uintptr_t)&__heap_base;
    return (void *)(uintptr_t)start;
}

#define calloc(count, size) decoct_allocate((count) * (size))
#define free(memory) ((void)(memory))
#define DECOCT_NO_LIBC
#include "decoct.c"

/* decoct.mjs reads these two by the places of their fields. */
_Static_assert(sizeof(decoct_answer) == 56 && offsetof(decoct_answer, trusted) == 44, "decoct.mjs must change");
_Static_assert(sizeof(decoct_entity) == 24 && offsetof(decoct_entity, span) == 12, "decoct.mjs must change");
