// With LD_PRELOAD, counts the calls that a process makes to glibc's allocator, and not those of its
// children. At exit it writes the count to the file "allocations" in the working folder.

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

static atomic_ullong calls;

void *malloc(size_t size) {
  calls++;
  return __libc_malloc(size);
}

void *calloc(size_t count, size_t size) {
  calls++;
  return __libc_calloc(count, size);
}

void *realloc(void *block, size_t size) {
  calls++;
  return __libc_realloc(block, size);
}

int posix_memalign(void **block, size_t alignment, size_t size) {
  calls++;
  *block = __libc_memalign(alignment, size);
  return *block ? 0 : ENOMEM;
}

__attribute__((constructor)) static void leave_children_alone(void) { unsetenv("LD_PRELOAD"); }

__attribute__((destructor)) static void write_count(void) {
  FILE *file = fopen("allocations", "w");
  if (file) {
    fprintf(file, "%llu", (unsigned long long)calls);
    fclose(file);
  }
}
