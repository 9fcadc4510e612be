/* A stand-in for the HSA runtime with one CPU and one GPU. It keeps the documented contract of the SPM calls, and
 * answers a caller that breaks it with an error.
 *
 * The GPU has two chiplets, each of which takes SAMPLES samples after an acquire. A segment is two lines: the sample's
 * number as its timestamp, 1000 + chiplet in slot 4, and three times the number in slot 16. A thread writes them into
 * the destination while the caller is away. Headers are written only when a destination is retired. */

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <time.h>

#ifndef SAMPLES
#define SAMPLES 100
#endif
#ifndef GPUS
#define GPUS 1
#endif
/* The call of hsa_amd_spm_set_dest_buffer that fails, counted from 1 over all runs. */
#ifndef FAILING_CALL
#define FAILING_CALL 0
#endif
/* A wait that is neither this nor zero is an error. */
#ifndef TIMEOUT
#define TIMEOUT 20
#endif
/* How many samples are dropped each time that the destination is full. */
#ifndef DROPPED
#define DROPPED 0
#endif
/* Added to the size in chiplet 1's header. */
#ifndef EXAGGERATION
#define EXAGGERATION 0
#endif

enum { CHIPLETS = 2, HEADER = 32, SEGMENT = 64, MOST_CALLS_WITHOUT_WAIT = 70 };
enum { OK = 0, ERROR = 0x1000, INVALID_ARGUMENT = 0x1001, INVALID_AGENT = 0x1004, NOT_INITIALISED = 0x100b };
enum { CPU = 7, GPU = 8 };

typedef struct {
    uint64_t handle;
} agent_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static pthread_t writer;
static int users, calls, calls_without_wait;
static bool acquired, full;
static uint8_t *destination;
static size_t slice_bytes, used;
static uint64_t next;

/* Called under the lock. */
static void copy_samples(void) {
    while (destination && !full && next < SAMPLES) {
        for (int chiplet = 0; chiplet < CHIPLETS; chiplet++) {
            uint16_t slots[SEGMENT / 2] = {[4] = 1000 + chiplet, [16] = 3 * next};
            memcpy(slots, &next, sizeof next);
            memcpy(destination + chiplet * slice_bytes + HEADER + used, slots, SEGMENT);
        }
        next++;
        used += SEGMENT;
        full = HEADER + used + SEGMENT > slice_bytes;
        next += full ? DROPPED : 0;
    }
    pthread_cond_broadcast(&changed);
}

static void *write_samples(void *unused) {
    pthread_mutex_lock(&lock);
    while (acquired) {
        copy_samples();
        pthread_cond_wait(&changed, &lock);
    }
    pthread_mutex_unlock(&lock);
    return unused;
}

uint32_t hsa_init(void) {
    users++;
    return OK;
}

uint32_t hsa_shut_down(void) { return users-- > 0 ? OK : NOT_INITIALISED; }

uint32_t hsa_iterate_agents(uint32_t (*visit)(agent_t, void *), void *data) {
    uint32_t status = users > 0 ? visit((agent_t){CPU}, data) : NOT_INITIALISED;
    return status == OK && GPUS ? visit((agent_t){GPU}, data) : status;
}

uint32_t hsa_agent_get_info(agent_t agent, uint32_t attribute, void *value) {
    *(uint32_t *)value = agent.handle == GPU;
    return attribute == 17 ? OK : INVALID_ARGUMENT;
}

uint32_t hsa_amd_spm_acquire(agent_t agent) {
    if (users <= 0) return NOT_INITIALISED;
    if (agent.handle != GPU) return INVALID_AGENT;
    pthread_mutex_lock(&lock);
    bool was_free = !acquired;
    if (was_free) {
        acquired = true;
        next = calls_without_wait = 0;
        pthread_create(&writer, NULL, write_samples, NULL);
    }
    pthread_mutex_unlock(&lock);
    return was_free ? OK : ERROR;
}

uint32_t hsa_amd_spm_release(agent_t agent) {
    pthread_mutex_lock(&lock);
    bool was_acquired = acquired && agent.handle == GPU;
    acquired = false;
    destination = NULL;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
    return was_acquired && pthread_join(writer, NULL) == 0 ? OK : ERROR;
}

static void wait_until_full(uint32_t *timeout) {
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_nsec += *timeout * 1000000L;
    deadline.tv_sec += deadline.tv_nsec / 1000000000;
    deadline.tv_nsec %= 1000000000;
    while (!full && pthread_cond_timedwait(&changed, &lock, &deadline) == 0) {}
    *timeout = full ? *timeout / 2 : 0;
}

static uint32_t swap(size_t size, uint32_t *timeout, uint32_t *copied, void *dest, bool *loss) {
    size_t share = size / CHIPLETS / 32 * 32;
    if (!acquired) return ERROR;
    if (share <= HEADER || size > UINT32_MAX || (share - HEADER) % SEGMENT) return INVALID_ARGUMENT;
    if (*timeout ? *timeout != TIMEOUT : ++calls_without_wait > MOST_CALLS_WITHOUT_WAIT) return INVALID_ARGUMENT;
    if (destination) {
        if (*timeout) wait_until_full(timeout);
        copy_samples();
        for (int chiplet = 0; chiplet < CHIPLETS; chiplet++) {
            uint32_t header[HEADER / 4] = {4, used + chiplet * EXAGGERATION, full};
            memcpy(destination + chiplet * slice_bytes, header, HEADER);
        }
        *copied = CHIPLETS * used;
        *loss = full;
    } else {
        /* What an earlier run left behind. */
        *copied = 640;
        *loss = true;
    }
    /* Even a call that fails may have taken the new destination. */
    destination = dest;
    slice_bytes = share;
    used = full = 0;
    pthread_cond_broadcast(&changed);
    return ++calls == FAILING_CALL ? ERROR : OK;
}

#ifndef WITHOUT_SPM
uint32_t hsa_amd_spm_set_dest_buffer(agent_t agent, size_t size, uint32_t *timeout, uint32_t *copied, void *dest,
                                     bool *loss) {
    pthread_mutex_lock(&lock);
    uint32_t status = agent.handle == GPU ? swap(size, timeout, copied, dest, loss) : INVALID_AGENT;
    pthread_mutex_unlock(&lock);
    return status;
}
#endif
