#include "idle.h"
#include "vdso.h"

#include <errno.h>
#include <linux/membarrier.h>
#include <sched.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define STEPS_PER_CHECKPOINT 16384
/* A sweep is due after this much growth or this much time. Both are multiplied by one more for
 * every KEPT_PER_DELAY bytes that the last sweep found in use. */
#define GROWTH_PER_SWEEP ((size_t)16 << 20)
#define MS_PER_SWEEP 1000
#define KEPT_PER_DELAY ((size_t)64 << 20)
/* A thread that stays inside for longer may have been stopped there, so the sweep gives up. */
#define PATIENCE_MS 200

AB_COUNTER(idle_threads_released);

static ab_lock lock;
static ab_idle_settings settings;
static _Atomic size_t growth, delay = 1;
static uint64_t last_sweep_ms;

static uint64_t now_ms(void) {
    struct timespec now = {0};
    ab_clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

static bool membarrier(int command) {
    return syscall(SYS_membarrier, command, 0, 0) == 0;
}

void ab_idle_init(ab_idle_settings given) {
    ab_lock_init(&lock);
    settings = given;
    if (settings.steps_per_checkpoint == 0) {
        settings.steps_per_checkpoint = STEPS_PER_CHECKPOINT;
    }
    last_sweep_ms = now_ms();
    /* Registering takes the kernel some milliseconds once the process has a second thread. */
    membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
}

bool ab_idle_barrier(void) {
    return AB_SINGLE_THREADED || membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED);
}

static ab_activity *activity_of(ab_thread *thread) {
    return (ab_activity *)((char *)thread + settings.activity_offset);
}

static ab_activity *activity_by_id(uint32_t id) {
    return activity_of(ab_thread_by_id(id));
}

void ab_idle_fork_child(void) {
    for (uint32_t id = 0; id < ab_thread_count(); id++) {
        if (ab_thread_by_id(id) != ab_current_thread) {
            *activity_by_id(id) = (ab_activity){.lost = true};
        }
    }
}

static bool is_inside(const ab_activity *activity) {
    return atomic_load_explicit(&activity->steps, memory_order_acquire) % 2 != 0;
}

static bool has_not_moved(const ab_activity *activity) {
    return AB_LOAD(&activity->steps) == activity->steps_at_sweep;
}

static bool is_newly_idle(const ab_activity *activity) {
    return has_not_moved(activity) && activity->steps_at_sweep != activity->steps_at_release;
}

/* After the barrier, each thread has either shown that it is inside or will see its checkpoint,
 * where it waits for the lock. A thread that starts later has a checkpoint of zero already. */
static bool pause_threads(uint32_t count) {
    for (uint32_t id = 0; id < count; id++) {
        AB_STORE(&activity_by_id(id)->checkpoint, 0);
    }
    if (!ab_idle_barrier()) {
        return false;
    }
    uint64_t deadline = now_ms() + PATIENCE_MS;
    for (uint32_t id = 0; id < count; id++) {
        while (is_inside(activity_by_id(id))) {
            if (now_ms() > deadline) {
                return false;
            }
            sched_yield();
        }
    }
    return true;
}

/* A pause is not worth trying if a thread has been inside ever since the previous sweep. */
static bool is_worth_pausing(uint32_t count) {
    bool any_idle = false;
    for (uint32_t id = 0; id < count; id++) {
        const ab_activity *activity = activity_by_id(id);
        if (has_not_moved(activity) && is_inside(activity)) {
            return false;
        }
        any_idle |= is_newly_idle(activity);
    }
    return any_idle;
}

static bool sweep_threads(bool all) {
    uint32_t count = ab_thread_count();
    bool paused = (all || is_worth_pausing(count)) && pause_threads(count);
    ab_sweep sweep = {0};
    for (uint32_t id = 0; id < count; id++) {
        ab_activity *activity = activity_by_id(id);
        if (paused && !activity->lost && (all || is_newly_idle(activity))) {
            settings.release(ab_thread_by_id(id), &sweep);
            activity->steps_at_release = AB_LOAD(&activity->steps);
            ab_count(&idle_threads_released, !all);
        }
        activity->steps_at_sweep = AB_LOAD(&activity->steps);
    }
    growth = 0;
    delay = 1 + sweep.kept / KEPT_PER_DELAY;
    last_sweep_ms = now_ms();
    return sweep.released != 0;
}

static bool has_grown_enough(void) {
    return growth >= GROWTH_PER_SWEEP * delay;
}

AB_SLOW void ab_idle_pass_checkpoint(ab_activity *self) {
    int before = errno;
    ab_idle_leave(self);
    ab_lock_acquire(&lock);
    if (settings.automatic && !AB_SINGLE_THREADED &&
        (has_grown_enough() || now_ms() - last_sweep_ms >= MS_PER_SWEEP * delay)) {
        sweep_threads(false);
    }
    self->lost = false;
    AB_STORE(&self->steps, AB_LOAD(&self->steps) + 1);
    AB_STORE(&self->checkpoint, AB_LOAD(&self->steps) + settings.steps_per_checkpoint);
    ab_lock_release(&lock);
    errno = before;
}

void ab_idle_count_growth(ab_thread *self, size_t bytes) {
    if (settings.automatic && !AB_SINGLE_THREADED) {
        growth += bytes;
        if (has_grown_enough()) {
            AB_STORE(&activity_of(self)->checkpoint, 0);
        }
    }
}

bool ab_idle_trim(void) {
    int before = errno;
    ab_lock_acquire(&lock);
    bool released = sweep_threads(true);
    ab_lock_release(&lock);
    errno = before;
    return released;
}

void ab_idle_hold_sweeps(void) {
    ab_lock_acquire(&lock);
}

void ab_idle_allow_sweeps(void) {
    ab_lock_release(&lock);
}
