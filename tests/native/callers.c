/* Uses the library of `Encoder` as a server would, and as a careless caller would. It prints what goes wrong. */
#define _GNU_SOURCE
#include <dirent.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "libmodel.h"

#define CHECK(condition) ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, #condition), exit(1)))

static const char *weights;
static int64_t tokens[4 * 8];
static float expected[4 * 8 * 4];

static corundum_tensor input(const int64_t *shape) {
    return (corundum_tensor){tokens, CORUNDUM_INT64, 2, shape};
}

static int run(model_context *context, int batch) {
    int64_t shape[] = {batch, 8};
    corundum_tensor in = input(shape), out;
    return model_run(context, &in, 1, &out, 1);
}

static void run_and_compare(model_context *context, int times) {
    for (int i = 0; i < times; i++) {
        int64_t shape[] = {3 + i % 2, 8};
        corundum_tensor in = input(shape), out;
        CHECK(model_run(context, &in, 1, &out, 1) == CORUNDUM_OK && !*model_error(context));
        CHECK(out.dtype == CORUNDUM_FLOAT32 && out.rank == 3 && out.shape[0] == shape[0] && out.shape[2] == 4);
        CHECK(!memcmp(out.data, expected, (size_t)shape[0] * 8 * 4 * sizeof(float)));
    }
}

static int entries(const char *path) {
    DIR *folder = opendir(path);
    int count = 0;
    while (readdir(folder)) count++;
    closedir(folder);
    return count - 2;
}

/* The system may list a thread for a moment after it has been joined. */
static int threads_come_to(int count) {
    for (int i = 0; i < 5000 && entries("/proc/self/task") != count; i++) usleep(1000);
    return entries("/proc/self/task") == count;
}

static long mapped_pages(void) {
    long pages = 0;
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(fscanf(file, "%ld", &pages) == 1);
    fclose(file);
    return pages;
}

static void *own_context(void *unused) {
    model_context *context;
    CHECK(model_open(weights, 2, &context) == CORUNDUM_OK);
    run_and_compare(context, 30);
    model_close(context);
    return unused;
}

static int stop, refusals;

static void *shared_context(void *context) {
    while (!__atomic_load_n(&stop, __ATOMIC_SEQ_CST)) {
        int status = run(context, 3);
        CHECK(status == CORUNDUM_OK || status == CORUNDUM_BUSY);
        __atomic_fetch_add(&refusals, status == CORUNDUM_BUSY, __ATOMIC_SEQ_CST);
    }
    return NULL;
}

static void side_by_side(void) {
    pthread_t threads[3];
    for (int i = 0; i < 3; i++) pthread_create(&threads[i], NULL, own_context, NULL);
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
}

static void in_child(model_context *context, int runs) {
    int status;
    pid_t child = fork();
    if (!child) {
        run_and_compare(context, runs);
        CHECK(threads_come_to(runs ? 3 : 1));
        model_close(context);
        exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

/* Also while other threads are in the middle of a run, and are refusing each other. */
static void forks(model_context *context) {
    in_child(context, 0);
    in_child(context, 4);
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) pthread_create(&threads[i], NULL, shared_context, context);
    while (!__atomic_load_n(&refusals, __ATOMIC_SEQ_CST)) usleep(1000);
    for (int i = 0; i < 3; i++) in_child(context, 4);
    __atomic_store_n(&stop, 1, __ATOMIC_SEQ_CST);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
    run_and_compare(context, 2);
}

static void mistakes(model_context *context) {
    int64_t shape[] = {3, 8};
    corundum_tensor in = input(shape), no_data = in, no_shape = input(NULL), out;
    corundum_info info;
    model_context *failed;
    no_data.data = NULL;
    CHECK(model_run(NULL, &in, 1, &out, 1) == CORUNDUM_BAD_ARGUMENT && *model_error(NULL) && !*model_target(NULL));
    CHECK(model_run(context, NULL, 1, &out, 1) == CORUNDUM_BAD_ARGUMENT);
    CHECK(model_run(context, &in, 1, NULL, 1) == CORUNDUM_BAD_ARGUMENT);
    CHECK(model_run(context, &in, 0, &out, 1) == CORUNDUM_BAD_ARGUMENT);
    CHECK(model_run(context, &in, 1, &out, 2) == CORUNDUM_BAD_ARGUMENT);
    CHECK(model_run(context, &no_data, 1, &out, 1) == CORUNDUM_BAD_ARGUMENT);
    CHECK(model_run(context, &no_shape, 1, &out, 1) == CORUNDUM_BAD_ARGUMENT);
    CHECK(run(context, -3) == CORUNDUM_BAD_SHAPE && strstr(model_error(context), "length -3"));
    CHECK(model_input(1, &info) == CORUNDUM_BAD_ARGUMENT && model_output(-1, &info) == CORUNDUM_BAD_ARGUMENT);
    CHECK(model_input(0, NULL) == CORUNDUM_BAD_ARGUMENT && model_open(weights, 1, NULL) == CORUNDUM_BAD_ARGUMENT);
    CHECK(model_output(0, &info) == CORUNDUM_OK && info.shape[0] == -1 && info.shape[1] == 8 && !info.least);
    CHECK(model_open(weights, -1, &failed) == CORUNDUM_BAD_ARGUMENT && run(failed, 3) == CORUNDUM_BAD_ARGUMENT);
    model_close(failed);
    CHECK(model_open(NULL, 1, &failed) == CORUNDUM_BAD_ARGUMENT);
    model_close(failed);
    model_close(NULL);
    run_and_compare(context, 2);
}

static void leaves_nothing(void) {
    int files = entries("/proc/self/fd");
    own_context(NULL);
    long pages = mapped_pages();
    for (int i = 0; i < 5; i++) {
        model_context *failed;
        CHECK(model_open("/proc/self/exe", 2, &failed) == CORUNDUM_BAD_WEIGHTS);
        model_close(failed);
        own_context(NULL);
    }
    CHECK(threads_come_to(1) && entries("/proc/self/fd") == files && mapped_pages() == pages);
}

static void without_memory(void) {
    model_context *failed;
    struct rlimit limit = {(rlim_t)mapped_pages() * (rlim_t)getpagesize() + (64 << 20), RLIM_INFINITY};
    CHECK(!setrlimit(RLIMIT_AS, &limit));
    CHECK(model_open(weights, 64, &failed) == CORUNDUM_NO_MEMORY && strstr(model_error(failed), "cannot be allocated"));
    model_close(failed);
}

int main(int argc, char **argv) {
    model_context *context;
    int64_t shape[] = {4, 8};
    corundum_tensor in = input(shape), out;
    CHECK(argc == 2);
    weights = argv[1];
    for (int i = 0; i < 4 * 8; i++) tokens[i] = i * 7 % 50;
    CHECK(model_open(weights, 3, &context) == CORUNDUM_OK && threads_come_to(3));
    CHECK(model_run(context, &in, 1, &out, 1) == CORUNDUM_OK);
    memcpy(expected, out.data, sizeof expected);
    side_by_side();
    forks(context);
    mistakes(context);
    model_close(context);
    leaves_nothing();
    without_memory();
    printf("done\n");
    return 0;
}
