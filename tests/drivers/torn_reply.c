/* For LD_PRELOAD: a worker crashes when it has written half of a long reply. */

#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

ssize_t write(int file, const void *bytes, size_t size) {
    if (size > 100000 && getenv("OPGAUGE_WORKER")) {
        syscall(SYS_write, file, bytes, size / 2);
        raise(SIGSEGV);
    }
    return syscall(SYS_write, file, bytes, size);
}
