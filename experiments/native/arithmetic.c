/* Times a model on rows of text, in turns with a loop of nothing but multiply-adds in the widest vectors.
 *
 *     arithmetic MODEL < LINES
 *
 * Prints, for each round, the seconds of all the rows, and the loop's FLOPs a second.
 */
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "decoct.h"

typedef float Vector __attribute__((vector_size(__BIGGEST_ALIGNMENT__)));
enum { ROUNDS = 21, MOST_ROWS = 1000, SUMS = 12, STEPS = 10000000 };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static double peak(void) {
    static volatile float unknown = 0.5f;
    Vector sums[SUMS], factor = unknown - (Vector){0};
    for (int i = 0; i < SUMS; i++) sums[i] = factor + (float)i;
    double started = now();
    for (int step = 0; step < STEPS; step++) {
#pragma GCC unroll 12
        for (int i = 0; i < SUMS; i++) sums[i] = sums[i] * factor + factor;
    }
    for (int i = 0; i < SUMS; i++) unknown += sums[i][i % 4] * 1e-9f;
    return 2.0 * STEPS * SUMS * (sizeof(Vector) / sizeof(float)) / (now() - started);
}

int main(int count, char **arguments) {
    static char rows[MOST_ROWS][4000];
    int row_count = 0;
    while (row_count < MOST_ROWS && fgets(rows[row_count], sizeof *rows, stdin)) row_count++;
    decoct_model *model;
    decoct_session *session;
    decoct_answer answer;
    if (count != 2 || decoct_open(arguments[1], &model) || decoct_session_new(model, &session)) return 1;
    for (int round = 0; round < ROUNDS; round++) {
        double started = now();
        for (int row = 0; row < row_count; row++)
            if (decoct_predict(session, rows[row], strlen(rows[row]), &answer)) return 1;
        double seconds = now() - started;
        printf("%g %g\n", seconds, peak());
    }
    return 0;
}
