/* A seeded fuzzer of the loader, the tokenizer and the answers, to be built with sanitisers.
 *
 *     fuzz ROUNDS MODEL...
 *
 * A damaged file gets a right checksum, so that the loader's own checks are reached. Prints how many damaged
 * files loaded, how many were refused, and how many texts were refused.
 */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

static size_t allocations;
static void *counted(size_t count, size_t size) {
    allocations++;
    return count * size > 1 << 26 ? NULL : calloc(count, size);
}
#define calloc counted
#include "decoct.c"

static size_t loaded, refused, invalid_texts;

static size_t below(size_t limit) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (size_t)(state >> 33) % limit;
}

/* Each text has its own block of memory, so that a read past its end is seen. */
static char *random_text(size_t *length, int may_be_invalid) {
    static const char *parts[] = {"the ", "film", " ", "good", ",", "[SEP]", "[", "\xc3\xa9", "\xe7\x94\xb5", "\xed\x95\x9c",
        "\xcc\x81", "\xf0\x9f\x98\x80", "\xc4\xb0", "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"};
    uint8_t text[8000];
    *length = 0;
    for (size_t left = below(below(8) ? 8 : 120); left; left--) {
        const char *part = parts[below(sizeof parts / sizeof *parts)];
        size_t code = below(below(2) ? 0x3000 : 0x110000);
        if (below(4) || (code >= 0xD800 && code < 0xE000)) *length += strlen(strcpy((char *)text + *length, part));
        else *length += encode(text + *length, (uint32_t)code);
    }
    if (may_be_invalid && *length && below(2)) text[below(*length)] = (uint8_t)below(256);
    if (may_be_invalid && *length) *length -= below(2);
    return memcpy(malloc(*length), text, *length);
}

static void answer_texts(const decoct_model *model, size_t rounds) {
    decoct_session *session;
    if (decoct_session_new(model, &session)) return;
    size_t before = allocations;
    for (size_t round = 0; round < rounds; round++) {
        size_t length, other_length, count;
        char *text = random_text(&length, round % 2), *other = random_text(&other_length, 0);
        decoct_answer answer;
        decoct_entity entities[3];
        int32_t ids[5];
        decoct_status status = decoct_tokenize(session, text, length, ids, 5, &count);
        assert(status == DECOCT_OK || (status == DECOCT_INVALID_UTF8 && round % 2));
        invalid_texts += status != DECOCT_OK;
        if (!decoct_predict(session, text, length, &answer) && answer.label) assert(!status && strlen(answer.label) < 1000);
        decoct_predict_pair(session, text, length, other, other_length, &answer);
        decoct_tag(session, text, length, NULL, 0, entities, 3, &count);
        for (size_t i = 0; i < count && i < 3; i++) assert(entities[i].span.end <= length);
        free(text);
        free(other);
    }
    assert(allocations == before);
    decoct_session_free(session);
}

static void try_file(const uint8_t *bytes, size_t size, int must_fail) {
    uint8_t *copy = memcpy(malloc(size), bytes, size);
    if (size >= HEADER_BYTES) {
        uint32_t sum = checksum(copy + HEADER_BYTES, size - HEADER_BYTES);
        memcpy(copy + 12, &sum, sizeof sum);
    }
    decoct_model *model;
    decoct_status status = decoct_load(copy, size, &model);
    free(copy);
    assert(!status == (model != NULL) && (status || !must_fail));
    if (status) refused++;
    else loaded++, answer_texts(model, 2);
    decoct_free(model);
}

int main(int count, char **arguments) {
    static const char *invalid[] = {"\x80", "\xc0\x80", "\xe0\x9f\xbf", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xe7\x94", "\xff"};
    size_t rounds = (size_t)atoi(arguments[1]);
    for (int i = 2; i < count; i++) {
        static uint8_t bytes[1 << 20], damaged[1 << 20];
        FILE *file = fopen(arguments[i], "rb");
        size_t size = fread(bytes, 1, sizeof bytes, file), tokens;
        fclose(file);
        decoct_model *model;
        decoct_session *session;
        assert(!decoct_open(arguments[i], &model) && !decoct_session_new(model, &session));
        for (size_t n = 0; n < sizeof invalid / sizeof *invalid; n++)
            assert(decoct_tokenize(session, invalid[n], strlen(invalid[n]), NULL, 0, &tokens) == DECOCT_INVALID_UTF8);
        decoct_session_free(session);
        answer_texts(model, rounds / 4);
        /* Most of a file is weights. Its sizes and counts are at its start, and where the tokenizer's are. */
        size_t tokenizer = (size_t)(model->tokenizer.prefix.bytes - (const uint8_t *)model->about);
        decoct_free(model);
        for (size_t round = 0; round < rounds; round++) {
            memcpy(damaged, bytes, size);
            for (size_t changes = 1 + below(2); changes; changes--) {
                size_t places[] = {below(size), below(600), tokenizer + below(200), tokenizer + below(size - tokenizer)};
                uint8_t *byte = &damaged[places[below(4)]], values[] = {0, 255, *byte + 1, *byte - 1, (uint8_t)below(256)};
                *byte = values[below(5)];
            }
            try_file(damaged, size, 0);
            if (round % 4 == 0) try_file(bytes, below(round % 8 ? size : 400), 1);
        }
    }
    printf("%zu %zu %zu\n", loaded, refused, invalid_texts);
    return 0;
}
