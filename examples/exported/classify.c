/* Reads images of 64 numbers, and prints each one's digit and its ten probabilities.
   train.py writes digits.h, digits.o and digits.state. */
#include <stdio.h>

#include "digits.h"

enum { BATCH = 64, PIXELS = 64, CLASSES = 10 };

static int read_images(float *images) {
    int count = 0;
    while (count < BATCH * PIXELS && scanf("%f", &images[count]) == 1) count++;
    return count / PIXELS;
}

static void print_row(const float *probabilities) {
    int best = 0;
    for (int k = 1; k < CLASSES; k++)
        if (probabilities[k] > probabilities[best]) best = k;
    printf("%d", best);
    for (int k = 0; k < CLASSES; k++) printf(" %.8e", probabilities[k]);
    printf("\n");
}

int main(int argc, char **argv) {
    static float images[BATCH * PIXELS], probabilities[BATCH * CLASSES];
    const char *path = argc > 1 ? argv[1] : "digits.state";
    void *state = digits_load(path);
    if (!state) {
        fprintf(stderr, "cannot read the weights from %s\n", path);
        return 1;
    }
    digits_workspace workspace = {0};
    int status = DIGITS_OK, batch;
    while (status == DIGITS_OK && (batch = read_images(images)) > 0) {
        status = digits_run(&workspace, state, batch, images, probabilities);
        for (int row = 0; status == DIGITS_OK && row < batch; row++)
            print_row(&probabilities[row * CLASSES]);
    }
    if (status != DIGITS_OK) fprintf(stderr, "%s\n", digits_message(status));
    digits_release(&workspace);
    free(state);
    return status;
}
