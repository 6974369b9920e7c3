/* A team of threads that works through the phases of one call.
 *
 * Phases wait for tasks, never for threads. A thread takes its own share first, which keeps
 * those weights in its cache, and then what others have left. So a thread that loses its core
 * between tasks delays nobody. A task's result does not depend on who runs it. */
#define _POSIX_C_SOURCE 200809L
#include "team.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <time.h>

enum { MAX_THREADS = 64, SPINS = 200, YIELDS = 200, AWAKE_NANOSECONDS = 50000 };

typedef struct {
    _Alignas(128) _Atomic int64_t value;
} Counter;

typedef struct Team {
    int64_t threads, phases, tasks;
    Work *work;
    const void *context;
    struct Team *next;
    int64_t joined;
    Counter left, done, claimed[MAX_THREADS]; /* Counted from the first phase on. */
} Team;

/* Helpers sleep between calls. Starting and joining one costs as much as a small product. */
static struct {
    pthread_mutex_t lock;
    pthread_cond_t posted;
    Team *teams; /* Replicas call at the same time. */
    int64_t helpers, wanted;
    _Atomic int64_t posts;
} pool = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

/* Denormal numbers are slow, and callers differ in whether they flush them. */
#if defined(__x86_64__)
static uint64_t get_float_mode(void) { return __builtin_ia32_stmxcsr(); }
static void set_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr((unsigned)mode); }
static void relax(void) { __builtin_ia32_pause(); }
enum { FLUSH_TO_ZERO = 0x8040 };
#elif defined(__aarch64__)
static uint64_t get_float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
static void relax(void) { __asm__ volatile("yield"); }
enum { FLUSH_TO_ZERO = 1 << 24 };
#else
static uint64_t get_float_mode(void) { return 0; }
static void set_float_mode(uint64_t mode) { (void)mode; }
static void relax(void) {}
enum { FLUSH_TO_ZERO = 0 };
#endif

/* Runs what is left of one thread's share, and returns the number of tasks that it ran. */
static int64_t drain(Team *team, int64_t owner, int64_t phase) {
    int64_t first = team->tasks * owner / team->threads;
    int64_t share = team->tasks * (owner + 1) / team->threads - first;
    _Atomic int64_t *claimed = &team->claimed[owner].value;
    int64_t ran = 0, next = atomic_load(claimed);
    while (next < (phase + 1) * share) {
        if (atomic_compare_exchange_weak(claimed, &next, next + 1)) {
            team->work(team->context, phase, first + next - phase * share);
            ran++;
            next = atomic_load(claimed);
        }
    }
    return ran;
}

/* Spins only briefly: the thread that holds the last task may need this core. */
static void wait_for(Counter *counter, int64_t value) {
    for (int64_t tries = 0; atomic_load(&counter->value) < value; tries++) {
        if (tries < SPINS)
            relax();
        else if (tries < SPINS + YIELDS)
            sched_yield();
        else
            nanosleep(&(struct timespec){.tv_nsec = 20000}, NULL);
    }
}

static void take_part(Team *team, int64_t self) {
    int64_t phase;
    uint64_t mode = get_float_mode();
    set_float_mode(mode | FLUSH_TO_ZERO);
    while ((phase = atomic_load(&team->done.value) / team->tasks) < team->phases) {
        int64_t ran = 0;
        for (int64_t i = 0; i < team->threads; i++)
            ran += drain(team, (self + i) % team->threads, phase);
        atomic_fetch_add(&team->done.value, ran);
        wait_for(&team->done, (phase + 1) * team->tasks);
    }
    set_float_mode(mode);
}

static int64_t nanoseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

/* Takes the lock held, and returns it so. The next call often comes sooner than a sleeping thread
 * would wake, so this first stays awake, and lets any other thread have its core. */
static void wait_for_post(void) {
    int64_t seen = atomic_load(&pool.posts);
    pthread_mutex_unlock(&pool.lock);
    int64_t deadline = nanoseconds() + AWAKE_NANOSECONDS;
    while (atomic_load(&pool.posts) == seen && nanoseconds() < deadline) sched_yield();
    pthread_mutex_lock(&pool.lock);
    while (atomic_load(&pool.posts) == seen) pthread_cond_wait(&pool.posted, &pool.lock);
}

static void *help(void *unused) {
    pthread_mutex_lock(&pool.lock);
    for (;;) {
        Team *team = pool.teams;
        while (team && team->joined == team->threads - 1) team = team->next;
        if (!team) {
            wait_for_post();
            continue;
        }
        int64_t self = ++team->joined;
        pthread_mutex_unlock(&pool.lock);
        take_part(team, self);
        atomic_fetch_add(&team->left.value, 1);
        pthread_mutex_lock(&pool.lock);
    }
    return unused;
}

static void post(Team *team) {
    pthread_t helper;
    pthread_mutex_lock(&pool.lock);
    team->next = pool.teams;
    pool.teams = team;
    pool.wanted += team->threads - 1;
    /* If a thread cannot be started, the others do its share. */
    while (pool.helpers < pool.wanted && pthread_create(&helper, NULL, help, NULL) == 0)
        pool.helpers++;
    atomic_fetch_add(&pool.posts, 1);
    pthread_mutex_unlock(&pool.lock);
    pthread_cond_broadcast(&pool.posted);
}

static void withdraw(Team *team) {
    pthread_mutex_lock(&pool.lock);
    Team **link = &pool.teams;
    while (*link != team) link = &(*link)->next;
    *link = team->next;
    pool.wanted -= team->threads - 1;
    pthread_mutex_unlock(&pool.lock);
    wait_for(&team->left, team->joined);
}

void run_phases(int64_t threads, int64_t phases, int64_t tasks, Work *work, const void *context) {
    if (tasks == 0) return;
    threads = threads < tasks ? threads : tasks;
    threads = threads < MAX_THREADS ? threads : MAX_THREADS;
    Team team = {.threads = threads, .phases = phases, .tasks = tasks};
    team.work = work;
    team.context = context;
    if (threads > 1) post(&team);
    take_part(&team, 0);
    if (threads > 1) withdraw(&team);
}
