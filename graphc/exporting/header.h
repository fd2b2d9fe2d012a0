/* The function "$name", as graphc exported it. */
#ifndef ${NAME}_GRAPHC_H
#define ${NAME}_GRAPHC_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Statuses. A larger one is a fault in the data, such as an index that is out of range. */
$statuses

/* The size of the state, and the byte at which each shared value starts in it. */
#define ${NAME}_STATE_BYTES $state_bytes
$offsets
/* Memory for one call at a time. Start it as {0}. Calls grow it, and ${name}_release frees it. */
typedef struct {
    int64_t words[4];
} ${name}_workspace;

/* Run the function on this thread, and return a status. Arrays are dense and in row-major order,
   and no output may overlap another array. Updates change the state only if the status is 0. */
int ${name}_run(
$parameters);

/* Write the $axes lengths of the outputs' axes, one output after another, and return a status. */
int ${name}_shapes(${sizes}int64_t *lengths);

void ${name}_release(${name}_workspace *workspace);

/* Return what a status means. */
const char *${name}_message(int status);

/* Read a state, such as "$name.state", into memory that free() takes. Return NULL on failure. */
static inline void *${name}_load(const char *path) {
    FILE *file = fopen(path, "rb");
    void *state = file ? malloc(${NAME}_STATE_BYTES) : NULL;
    if (state && (fread(state, ${NAME}_STATE_BYTES, 1, file) != 1 || fgetc(file) != EOF)) {
        free(state);
        state = NULL;
    }
    if (file) fclose(file);
    return state;
}

/* Write a state to a file. Return 0 on success. */
static inline int ${name}_save(const void *state, const char *path) {
    FILE *file = fopen(path, "wb");
    int written = file && fwrite(state, ${NAME}_STATE_BYTES, 1, file) == 1;
    return file && fclose(file) == 0 && written ? 0 : -1;
}

#ifdef __cplusplus
}
#endif
#endif
