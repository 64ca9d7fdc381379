/* Runs the library of this folder once. The files "inputs" and "outputs" hold its tensors' bytes, one after another. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "libmodel.h"

static size_t bytes_of(const corundum_info *info) {
    size_t bytes = (size_t)info->element_bytes;
    for (int axis = 0; axis < info->rank; axis++) bytes *= (size_t)info->shape[axis];
    return bytes;
}

int main(void) {
    FILE *in = fopen("inputs", "rb"), *out = fopen("outputs", "wb");
    corundum_tensor inputs[model_inputs], outputs[model_outputs];
    corundum_info info;
    for (int i = 0; i < model_inputs; i++) {
        model_input(i, &info);
        void *data = malloc(bytes_of(&info));
        assert(fread(data, bytes_of(&info), 1, in));
        inputs[i] = (corundum_tensor){.data = data, .dtype = info.dtype, .rank = info.rank, .shape = info.shape};
    }
    model_context *context;
    if (model_open("libmodel.packed", 1, &context) || model_run(context, inputs, model_inputs, outputs, model_outputs)) {
        puts(model_error(context));
        return 1;
    }
    for (int i = 0; i < model_outputs; i++) {
        model_output(i, &info);
        fwrite(outputs[i].data, bytes_of(&info), 1, out);
    }
    return fclose(out);
}
