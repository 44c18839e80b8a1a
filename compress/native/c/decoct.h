/* Runs a decoct model, from UTF-8 text to an answer. Build decoct.c with GCC 9, Clang 9, or later:
 *
 *     cc -O2 program.c decoct.c
 *
 * A model never changes once it is loaded, so any number of threads may share it. A session holds the memory
 * that one row needs, and serves one thread at a time. Nothing is allocated after a session is made.
 * A text is given with its length in bytes, and may be of any length.
 */
#ifndef DECOCT_H
#define DECOCT_H

#include <stddef.h>
#include <stdint.h>

#if defined(_WIN32) && defined(DECOCT_SHARED)
#define DECOCT_API __declspec(dllexport)
#else
#define DECOCT_API __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef struct decoct_model decoct_model;
typedef struct decoct_session decoct_session;

typedef enum {
    DECOCT_OK,
    DECOCT_UNREADABLE,
    DECOCT_NOT_A_MODEL,
    DECOCT_TOO_NEW,
    DECOCT_DAMAGED,
    DECOCT_NO_MEMORY,
    DECOCT_INVALID_UTF8,
    DECOCT_WRONG_INPUT
} decoct_status;

/* What its pointers refer to is the session's, and lasts until that is used again. */
typedef struct {
    /* A classifier's probability, a regression's number, or the similarity of a pair's embeddings. */
    double score;
    /* The share of held-out rows that were less familiar, or -1 if the model does not say. */
    double familiarity;
    /* A classifier's best label. NULL for a blank text, and for other tasks. */
    const char *label;
    /* The logits or the embedding: `decoct_outputs` numbers. A pair's second embedding follows its first. */
    const float *outputs;
    /* The labels of a multi-label classifier that reach their thresholds, best first: `count` of each. */
    const int32_t *chosen;
    const double *scores;
    int32_t count;
    /* The number of `label`, or -1. */
    int32_t index;
    /* Whether the text, or either of a pair, shows nothing. There is then no answer. */
    int32_t blank;
    /* Whether the text is familiar enough, and the score high enough, to act on. */
    int32_t trusted;
    /* Whether an embedder left out a part of the text. The other tasks read all of it, in windows. */
    int32_t truncated;
} decoct_answer;

/* A part of a text, in bytes. `end` is one past its last. */
typedef struct {
    size_t start, end;
} decoct_span;

typedef struct {
    double score;
    const char *label;
    decoct_span span;
} decoct_entity;

/* Returns a sentence that describes a status. */
DECOCT_API const char *decoct_error(decoct_status status);

/* Load a model from a file, or from bytes, which are copied. On failure `*model` is NULL. */
DECOCT_API decoct_status decoct_open(const char *path, decoct_model **model);
DECOCT_API decoct_status decoct_load(const void *bytes, size_t size, decoct_model **model);
/* Free a model's sessions first. */
DECOCT_API void decoct_free(decoct_model *model);

DECOCT_API int32_t decoct_outputs(const decoct_model *model);
/* Returns the name of an output, or NULL if there is no such output. */
DECOCT_API const char *decoct_label(const decoct_model *model, int32_t index);
/* Returns a JSON object with the model's `task`, its `max_length`, and any `pairs` and `trust`. */
DECOCT_API const char *decoct_about(const decoct_model *model);
/* Returns the instructions that this processor runs the model with, such as "avx2". */
DECOCT_API const char *decoct_instructions(const decoct_model *model);

/* Returns whether a text shows nothing that the model reads. One that is not UTF-8 is not blank. */
DECOCT_API int32_t decoct_is_blank(const decoct_model *model, const char *text, size_t length);

DECOCT_API decoct_status decoct_session_new(const decoct_model *model, decoct_session **session);
DECOCT_API void decoct_session_free(decoct_session *session);

/* Answer a text, or a pair of texts. For any model but a tagger. */
DECOCT_API decoct_status decoct_predict(decoct_session *session, const char *text, size_t length,
                                        decoct_answer *answer);
DECOCT_API decoct_status decoct_predict_pair(decoct_session *session, const char *first, size_t first_length,
                                             const char *second, size_t second_length, decoct_answer *answer);

/* Finds a text's entities. `*count` is how many it has, of which the first `capacity` are written.
 * `words` is NULL, or gives the text's words in order, if you have split it yourself. */
DECOCT_API decoct_status decoct_tag(decoct_session *session, const char *text, size_t length,
                                    const decoct_span *words, size_t word_count, decoct_entity *entities,
                                    size_t capacity, size_t *count);

/* Gives a text's token ids, without the special ones around it. `*count` and `capacity` are as above. */
DECOCT_API decoct_status decoct_tokenize(decoct_session *session, const char *text, size_t length, int32_t *ids,
                                         size_t capacity, size_t *count);

/* Runs the network alone on up to `max_length` ids. `*outputs` has its logits: a tagger's first token's. */
DECOCT_API decoct_status decoct_run(decoct_session *session, const int32_t *ids, size_t count,
                                    const float **outputs);

#ifdef __cplusplus
}
#endif
#endif
