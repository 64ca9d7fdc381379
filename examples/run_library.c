/* Runs a model from C, with no Python. It says what the model takes, reads each input from a file of raw numbers,
 * and prints the outputs.
 *
 *     corundum convert model.onnx libmodel.so
 *     cc examples/run_library.c -I. -L. -lmodel -Wl,-rpath,'$ORIGIN' -o run_library
 *     ./run_library libmodel.packed 1,3,224,224 image.bin     # a shape and a file for each input
 *
 * NumPy's `tofile` writes such a file.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "libmodel.h"

enum { MOST_AXES = 8, MOST_SHOWN = 100 };

static void fail(const char *subject, const char *problem) {
    fprintf(stderr, "%s: %s\n", subject, problem);
    exit(1);
}

static void describe_input(int index) {
    corundum_info info;
    model_input(index, &info);
    printf("takes %s", info.name);
    for (int axis = 0; axis < info.rank; axis++) {
        printf(" %" PRId64, info.least[axis]);
        if (info.shape[axis] < 0) printf("..%" PRId64, info.most[axis]);
    }
    printf("\n");
}

/* `lengths` is like "1,3,224,224", and `shape` receives them. */
static corundum_tensor read_input(int index, char *lengths, const char *path, int64_t shape[MOST_AXES]) {
    corundum_info info;
    model_input(index, &info);
    int rank = 0;
    size_t bytes = (size_t)info.element_bytes;
    for (char *next = lengths; *next; next += *next == ',') {
        if (rank == MOST_AXES || *next < '0' || *next > '9') fail(lengths, "This is not a shape.");
        shape[rank] = strtoll(next, &next, 10);
        if (shape[rank] && bytes > SIZE_MAX / 2 / (size_t)shape[rank]) fail(lengths, "This shape is too large.");
        bytes *= (size_t)shape[rank++];
    }
    FILE *file = fopen(path, "rb");
    void *data = malloc(bytes + 1);
    if (!file || !data || fread(data, 1, bytes + 1, file) != bytes) fail(path, "It does not hold that many numbers.");
    fclose(file);
    return (corundum_tensor){.data = data, .dtype = info.dtype, .rank = rank, .shape = shape};
}

static void print_output(int index, corundum_tensor output) {
    corundum_info info;
    model_output(index, &info);
    printf("gives %s", info.name);
    int64_t count = 1;
    for (int axis = 0; axis < output.rank; axis++) {
        printf(" %" PRId64, output.shape[axis]);
        count *= output.shape[axis];
    }
    printf("\n");
    for (int64_t i = 0; i < count && i < MOST_SHOWN; i++) {
        if (output.dtype == CORUNDUM_FLOAT32) printf("%.9g ", ((const float *)output.data)[i]);
        if (output.dtype == CORUNDUM_INT64) printf("%" PRId64 " ", ((const int64_t *)output.data)[i]);
    }
    printf(count > MOST_SHOWN ? "...\n" : "\n");
}

int main(int argc, char **argv) {
    for (int i = 0; i < model_inputs; i++) describe_input(i);
    if (argc != 2 + 2 * model_inputs) fail(argv[0], "Give the weights, and then a shape and a file for each input.");

    model_context *context;
    if (model_open(argv[1], 0, &context) != CORUNDUM_OK) fail("open", model_error(context));
    printf("runs %s code\n", model_target(context));

    corundum_tensor inputs[model_inputs], outputs[model_outputs];
    int64_t shapes[model_inputs][MOST_AXES];
    for (int i = 0; i < model_inputs; i++) inputs[i] = read_input(i, argv[2 + 2 * i], argv[3 + 2 * i], shapes[i]);
    if (model_run(context, inputs, model_inputs, outputs, model_outputs) != CORUNDUM_OK) fail("run", model_error(context));
    for (int i = 0; i < model_outputs; i++) print_output(i, outputs[i]);

    for (int i = 0; i < model_inputs; i++) free((void *)inputs[i].data);
    model_close(context);
    return 0;
}
