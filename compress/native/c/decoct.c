/* The native runtime of decoct: the same source for every model. decoct.h has its interface.
 *
 * In order: the model in memory, the loader, the tokenizer, the answers, the tagger, and the network. The file
 * includes itself to compile the network once for each width of vector, so it must keep its name. The widest
 * that the processor has is chosen when a model is loaded. -DDECOCT_MOST_LANES=8 leaves out AVX-512, and 4
 * leaves out AVX2 too.
 */
#ifndef LANES

#include "decoct.h"

#ifndef DECOCT_NO_LIBC
#include <stdio.h>
#include <stdlib.h>
#endif

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "decoct needs a little-endian processor"
#endif
#ifndef DECOCT_MOST_LANES
#define DECOCT_MOST_LANES 16
#endif

#define copy_bytes __builtin_memcpy
#define move_bytes __builtin_memmove
#define set_bytes __builtin_memset

/* ---- The model in memory ---------------------------------------------------------------------------------- */

enum {
    FORMAT_VERSION = 1,
    HEADER_BYTES = 16,
    /* Every row of numbers is padded with zeros to a multiple of the widest vector. */
    PADDING = 16,
    /* A matrix is kept in panels of so many columns, so that a product reads it in order. */
    PANEL = 64,
    MOST_WIDTH = 1 << 16,
    MOST_LENGTH = 1 << 15,
    MOST_TOKENS = 1 << 24,
    MOST_BLOCKS = 1 << 10,
    MOST_TOKEN_BYTES = 1 << 10,
    MOST_WORD_CHARACTERS = 256,
    /* The most symbols that one character is normalised to. */
    MOST_SYMBOLS = 16,
    /* The symbol that ends a word. */
    BREAK = ' ',
    /* The most words that constrained decoding looks over before it settles their tags. */
    MOST_RUN = 1024
};

/* The values of these are a part of the file's format. */
enum { CLASS, LABELS, NUMBER, VECTOR, TAGS };
enum { COSINE, DOT, EUCLIDEAN, MANHATTAN };
enum { NO_MIXER, ATTENTION, CONV_ATTENTION, LSTM, GRU, GATED_CONV, DILATED_CONV, SEPARABLE_CONV };
enum { IDENTITY, GELU, GELU_TANH, RELU, TANH };
enum { MEAN, MAX, FIRST };
/* What the tokenizer makes of a character. One that is ALONE is a word by itself. */
enum { DROPPED, SPACE, LETTER, ALONE, HANGUL, MAPPED };
/* What a character is to a tagger, whose words are the same whatever the tokenizer. */
enum { IN_WORD, BETWEEN_WORDS, WHOLE_WORD };
enum { SPECIAL_TOKEN, FIRST_TEXT, SECOND_TEXT };
enum { TAG_O, TAG_B, TAG_I, TAG_E, TAG_S };

/* A matrix as the file has it. With 4 bits, the rows that have a `fine_row` have 4 more bits in `rest`. */
typedef struct {
    size_t rows, columns, bits;
    const uint8_t *values, *row_scales, *column_scales, *rest;
    uint32_t *fine_row;
} Matrix;

/* A dense layer in floats. `outputs` is padded. */
typedef struct {
    size_t inputs, outputs;
    float *weights, *bias;
} Linear;

typedef struct {
    size_t width;
    float *gain, *bias;
} Norm;

typedef struct {
    size_t kind, heads, head_size, kernel, dilation;
    Norm norm;
    /* Each head's slope, offset, and cost of looking ahead. */
    float *distance_biases;
    Linear query, key, value, depthwise, filters, from_input[2], from_state[2], output;
} Mixer;

typedef struct {
    Norm norm;
    Linear up, down;
} FeedForward;

typedef struct {
    const Mixer *mixer;
    const FeedForward *feed_forward;
} Pass;

typedef struct {
    size_t max_length, hidden, outputs, post_norm, activation, pooling, pooler_activation, normalised;
    float epsilon;
    Matrix tokens, segments, positions, token_scores;
    Norm embedding_norm, last_norm;
    Linear projection, pooler, classifier, prototypes;
    size_t pass_count, prototype_count;
    Pass *passes;
    float *centre;
    /* The widest row that any layer reads or writes. */
    size_t widest;
} Network;

typedef struct {
    const uint8_t *bytes;
    uint32_t length, id;
} Piece;

/* The characters from `first` up to the next range's. */
typedef struct {
    uint32_t first;
    uint8_t kind, shows, word_class, symbol_count;
    uint32_t *symbols;
} CharacterRange;

typedef struct {
    uint32_t role, id, segment;
} Slot;

/* Where the special tokens go around one text, or two. `room` is what they leave of a window. */
typedef struct {
    size_t count, room;
    Slot *slots;
} Template;

typedef struct {
    size_t most_characters, keeps_end, longest_piece, bucket_mask, added_count, range_count;
    uint32_t unknown;
    /* What marks a piece that continues a word. */
    Piece prefix;
    Piece *pieces, *added;
    /* A hash table of pieces, each as its index plus one. */
    uint32_t *buckets;
    uint8_t starts_added[256];
    CharacterRange *ranges, ascii[128];
    Template single, pair;
} Tokenizer;

typedef struct {
    size_t prefix, kind;
    const char *name;
} Tag;

typedef struct Allocation {
    struct Allocation *next;
} Allocation;

struct decoct_model {
    Allocation *memory;
    const char *about, *instructions, **labels;
    size_t task, pairs, sigmoid, similarity, quantile_count;
    double *thresholds, *quantiles, min_familiarity, min_score;
    Tag *tags;
    /* Whether one tag may follow another, if decoding is constrained. The last stands for the text's ends. */
    const uint8_t *may_follow;
    Tokenizer tokenizer;
    Network network;
    void (*forward)(decoct_session *session, size_t length);
};

typedef struct {
    uint32_t id;
    decoct_span span;
} Token;

/* Tokenises a text one word at a time, and keeps a window that slides over its tokens. */
typedef struct {
    const Tokenizer *tokenizer;
    const uint8_t *text;
    size_t length, at;
    /* The last character that was read, and its symbols. */
    decoct_span character;
    uint32_t symbols[MOST_SYMBOLS];
    size_t symbol_count, next_symbol;
    Token word[MOST_WORD_CHARACTERS];
    size_t word_tokens, next_token;
    Token *window;
    size_t room, count;
} Text;

struct decoct_session {
    Allocation *memory;
    const decoct_model *model;
    Text texts[2];
    uint32_t *ids, *segments;
    /* The network's. Most have a row for each token; attention's three have a column for each query. */
    float *states, *normed, *local, *scratch[3], *queries, *attention, *attended, *rows[4], *logits, familiarity;
    /* The answer's. */
    float *outputs;
    double *totals, *probabilities, *scores;
    int32_t *chosen;
    /* Constrained decoding's, with a row for each word of a run. */
    decoct_span *run_spans;
    float *run_probabilities;
    uint32_t *best_before, *path;
};

static size_t least(size_t a, size_t b) { return a < b ? a : b; }
static size_t most(size_t a, size_t b) { return a > b ? a : b; }
static size_t padded(size_t width) { return (width + PADDING - 1) / PADDING * PADDING; }

/* Returns zeros that start on a cache line and are freed with the rest of `memory`, or NULL. */
static void *allocate(Allocation **memory, uint64_t count, size_t size) {
    if (count > (SIZE_MAX / 2) / size) return NULL;
    Allocation *block = calloc(1, sizeof(Allocation) + 63 + (size_t)count * size);
    if (!block) return NULL;
    block->next = *memory;
    *memory = block;
    uint8_t *start = (uint8_t *)(block + 1);
    return start + (-(uintptr_t)start & 63);
}

static void release(Allocation *memory) {
    while (memory) {
        Allocation *next = memory->next;
        free(memory);
        memory = next;
    }
}

static int same_bytes(const uint8_t *a, const uint8_t *b, size_t length) {
    while (length && *a == *b) a++, b++, length--;
    return !length;
}

static float float_at(const uint8_t *bytes, size_t index) {
    float value;
    copy_bytes(&value, bytes + 4 * index, 4);
    return value;
}

static float half_at(const uint8_t *bytes, size_t index) {
    uint32_t half = bytes[2 * index] | (uint32_t)bytes[2 * index + 1] << 8;
    uint32_t bits = ((half & 0x7fff) << 13) + ((127 - 15) << 23);
    float value;
    copy_bytes(&value, &bits, 4);
    if (!(half & 0x7c00)) value = (float)(half & 0x3ff) * 0x1p-24f;
    return half & 0x8000 ? -value : value;
}

/* A row's first half is in the high bits of its bytes, and its second half in the low ones. */
static void add_nibbles(float *out, const uint8_t *bytes, size_t columns, const uint8_t *scales, float scale) {
    typedef float Four __attribute__((vector_size(16), aligned(1), may_alias));
    typedef int32_t Levels __attribute__((vector_size(16)));
    size_t half = (columns + 1) / 2;
    for (int shift = 4; shift >= 0; shift -= 4, out += half, scales += 4 * half) {
        size_t count = shift ? half : columns - half, i = 0;
        for (; i + 4 <= count; i += 4) {
            Levels levels = (Levels){bytes[i], bytes[i + 1], bytes[i + 2], bytes[i + 3]} >> shift & 15;
            Four centred = __builtin_convertvector(levels, Four) - 7.5f;
            *(Four *)(out + i) += centred * scale * *(const Four *)(scales + 4 * i);
        }
        for (; i < count; i++) out[i] += ((bytes[i] >> shift & 15) - 7.5f) * scale * float_at(scales, i);
    }
}

/* Dequantises one row of a matrix, and adds it to `out`. */
static void add_row(float *out, const Matrix *matrix, size_t row) {
    size_t columns = matrix->columns, first = row * columns, half = (columns + 1) / 2;
    const int8_t *levels = (const int8_t *)matrix->values;
    if (matrix->bits == 4) {
        float scale = matrix->row_scales[row];
        size_t fine = matrix->fine_row[row];
        add_nibbles(out, matrix->values + row * half, columns, matrix->column_scales, scale);
        if (fine) add_nibbles(out, matrix->rest + (fine - 1) * half, columns, matrix->column_scales, scale / 16);
    } else if (matrix->bits == 8 && matrix->row_scales) {
        for (size_t i = 0; i < columns; i++) out[i] += levels[first + i] * float_at(matrix->row_scales, row);
    } else if (matrix->bits == 8) {
        for (size_t i = 0; i < columns; i++) out[i] += levels[first + i] * float_at(matrix->column_scales, i);
    } else if (matrix->bits == 16) {
        for (size_t i = 0; i < columns; i++) out[i] += half_at(matrix->values, first + i);
    } else {
        for (size_t i = 0; i < columns; i++) out[i] += float_at(matrix->values, first + i);
    }
}

static float *weight_at(const Linear *layer, size_t input, size_t output) {
    return layer->weights + (output / PANEL * layer->inputs + input) * PANEL + output % PANEL;
}

/* Adds one byte to a 32-bit FNV-1a hash. */
#define EMPTY_HASH 2166136261u
static uint32_t hash_byte(uint32_t hash, uint8_t byte) { return (hash ^ byte) * 16777619u; }

static uint32_t hash_piece(Piece piece) {
    uint32_t hash = EMPTY_HASH;
    for (size_t i = 0; i < piece.length; i++) hash = hash_byte(hash, piece.bytes[i]);
    return hash;
}

static const CharacterRange *range_of(const Tokenizer *tokenizer, uint32_t code) {
    size_t low = 0, high = tokenizer->range_count;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        if (tokenizer->ranges[middle].first <= code) low = middle;
        else high = middle;
    }
    return &tokenizer->ranges[low];
}

/* ---- The loader ------------------------------------------------------------------------------------------- */

/* Nothing in a file is trusted, even with a right checksum. After the first fault every read gives the least
 * value that it may, or NULL, so only the code that follows a pointer has to look at `status`. */
typedef struct {
    const uint8_t *at, *end;
    decoct_model *model;
    decoct_status status;
} File;

static int require(File *file, int holds) {
    if (!holds && !file->status) file->status = DECOCT_DAMAGED;
    return !file->status;
}

static const uint8_t *read_bytes(File *file, uint64_t count) {
    if (!require(file, count <= (uint64_t)(file->end - file->at))) return NULL;
    file->at += count;
    return file->at - count;
}

/* Reads a whole number from `low` to `high`, stored seven bits to a byte, lowest first. */
static size_t read_number(File *file, size_t low, size_t high) {
    uint64_t value = 0;
    for (int shift = 0; require(file, shift < 35 && file->at < file->end); shift += 7) {
        value |= (uint64_t)(*file->at & 127) << shift;
        if (*file->at++ < 128) break;
    }
    return require(file, low <= value && value <= high) ? (size_t)value : low;
}

/* Reads how many things follow, each of which takes a byte or more. */
static size_t read_count(File *file, size_t low, size_t high) {
    return read_number(file, low, least(high, (size_t)(file->end - file->at)));
}

static void *reserve(File *file, uint64_t count, size_t size) {
    void *memory = file->status ? NULL : allocate(&file->model->memory, count, size);
    if (!memory && !file->status) file->status = DECOCT_NO_MEMORY;
    return memory;
}

/* Reads floats or doubles, and pads them with zeros. */
static void *read_array(File *file, size_t count, size_t size) {
    const uint8_t *bytes = read_bytes(file, (uint64_t)count * size);
    void *array = reserve(file, padded(count + 1), size);
    return array ? copy_bytes(array, bytes, count * size) : NULL;
}

static double read_double(File *file) {
    double value = 0;
    const uint8_t *bytes = read_bytes(file, sizeof value);
    if (bytes) copy_bytes(&value, bytes, sizeof value);
    return value;
}

static Piece read_piece(File *file) {
    size_t length = read_count(file, 0, UINT32_MAX);
    const uint8_t *bytes = read_bytes(file, length);
    return (Piece){bytes, bytes ? (uint32_t)length : 0, 0};
}

/* A string is stored with the zero that ends it. */
static const char *read_string(File *file) {
    Piece piece = read_piece(file);
    return require(file, piece.length && !piece.bytes[piece.length - 1]) ? (const char *)piece.bytes : NULL;
}

/* A table has a scale for each column, and any other matrix one for each row. */
static Matrix read_matrix(File *file, size_t rows, size_t columns, int is_table) {
    Matrix matrix = {.rows = rows, .columns = columns, .bits = read_number(file, is_table ? 4 : 8, 32)};
    uint64_t half = (columns + 1) / 2, fine_rows = 0;
    if (matrix.bits != 4) {
        require(file, matrix.bits == 8 || matrix.bits == 16 || matrix.bits == 32);
        matrix.values = read_bytes(file, (uint64_t)rows * columns * (matrix.bits / 8));
        if (matrix.bits == 8 && is_table) matrix.column_scales = read_bytes(file, 4 * columns);
        if (matrix.bits == 8 && !is_table) matrix.row_scales = read_bytes(file, 4 * rows);
        return matrix;
    }
    matrix.values = read_bytes(file, rows * half);
    matrix.column_scales = read_bytes(file, 4 * columns);
    matrix.row_scales = read_bytes(file, rows);
    const uint8_t *is_fine = read_bytes(file, (rows + 7) / 8);
    matrix.fine_row = reserve(file, rows, sizeof(uint32_t));
    for (size_t row = 0; row < rows && !file->status; row++)
        if (is_fine[row / 8] >> row % 8 & 1) matrix.fine_row[row] = (uint32_t)++fine_rows;
    matrix.rest = read_bytes(file, fine_rows * half);
    return matrix;
}

/* Reads a layer whose inputs and outputs come in groups, such as gates, and pads each group by itself. */
static Linear read_grouped(File *file, size_t input_groups, size_t inputs, size_t output_groups, size_t outputs) {
    Linear layer = {0};
    if (!require(file, (uint64_t)input_groups * padded(inputs) <= 4 * MOST_WIDTH)) return layer;
    layer.inputs = (input_groups - 1) * padded(inputs) + inputs;
    layer.outputs = output_groups * padded(outputs);
    Matrix matrix = read_matrix(file, output_groups * outputs, input_groups * inputs, 0);
    const uint8_t *bias = read_bytes(file, 4 * matrix.rows);
    layer.weights = reserve(file, (uint64_t)((layer.outputs + PANEL - 1) / PANEL) * PANEL * layer.inputs, 4);
    layer.bias = reserve(file, layer.outputs, sizeof(float));
    float *values = reserve(file, matrix.columns, sizeof(float));
    for (size_t row = 0; row < matrix.rows && !file->status; row++) {
        size_t output = row / outputs * padded(outputs) + row % outputs;
        layer.bias[output] = float_at(bias, row);
        add_row(set_bytes(values, 0, matrix.columns * sizeof(float)), &matrix, row);
        for (size_t group = 0; group < input_groups; group++)
            for (size_t i = 0; i < inputs; i++)
                *weight_at(&layer, group * padded(inputs) + i, output) = values[group * inputs + i];
    }
    Network *network = &file->model->network;
    network->widest = most(network->widest, most(padded(layer.inputs), layer.outputs));
    return layer;
}

static Linear read_linear(File *file, size_t inputs, size_t outputs) {
    return read_grouped(file, 1, inputs, 1, outputs);
}

static Norm read_norm(File *file, size_t width) {
    float *gain = read_array(file, width, sizeof(float));
    return (Norm){width, gain, read_array(file, width, sizeof(float))};
}

static void read_mixer(File *file, Mixer *mixer, size_t hidden) {
    size_t kind = mixer->kind = read_number(file, NO_MIXER, SEPARABLE_CONV);
    if (kind == NO_MIXER) return;
    mixer->heads = read_number(file, 1, MOST_WIDTH);
    mixer->head_size = read_number(file, 1, MOST_WIDTH / mixer->heads);
    mixer->kernel = read_number(file, 1, MOST_BLOCKS);
    mixer->dilation = read_number(file, 1, MOST_BLOCKS);
    mixer->norm = read_norm(file, hidden);
    size_t width = mixer->heads * mixer->head_size;
    if (kind == CONV_ATTENTION || kind == SEPARABLE_CONV) mixer->depthwise = read_linear(file, mixer->kernel, hidden);
    if (kind == ATTENTION || kind == CONV_ATTENTION) {
        mixer->distance_biases = read_array(file, 3 * mixer->heads, sizeof(float));
        mixer->query = read_linear(file, hidden, width);
        mixer->key = read_linear(file, hidden, width);
        mixer->value = read_linear(file, hidden, width);
        mixer->output = read_linear(file, width, hidden);
    } else if (kind == LSTM || kind == GRU) {
        size_t gates = kind == LSTM ? 4 : 3, half = width / 2;
        for (int direction = 0; direction < 2 && require(file, half > 0); direction++) {
            mixer->from_input[direction] = read_grouped(file, 1, hidden, gates, half);
            mixer->from_state[direction] = read_grouped(file, 1, half, gates, half);
        }
        mixer->output = read_grouped(file, 2, half, 1, hidden);
    } else if (kind == GATED_CONV) {
        mixer->filters = read_grouped(file, mixer->kernel, hidden, 2, hidden);
    } else {
        mixer->filters = read_grouped(file, kind == DILATED_CONV ? mixer->kernel : 1, hidden, 1, width);
        mixer->output = read_linear(file, width, hidden);
    }
}

static void read_blocks(File *file, Network *network) {
    size_t hidden = network->hidden, mixer_count = read_count(file, 1, MOST_BLOCKS);
    Mixer *mixers = reserve(file, mixer_count, sizeof(Mixer));
    for (size_t i = 0; i < mixer_count && !file->status; i++) read_mixer(file, &mixers[i], hidden);

    size_t ffn_count = read_count(file, 1, MOST_BLOCKS);
    FeedForward *ffns = reserve(file, ffn_count, sizeof(FeedForward));
    for (size_t i = 0; i < ffn_count && !file->status; i++) {
        size_t width = read_number(file, 1, MOST_WIDTH);
        ffns[i].norm = read_norm(file, hidden);
        ffns[i].up = read_linear(file, hidden, width);
        ffns[i].down = read_linear(file, width, hidden);
    }

    network->pass_count = read_count(file, 1, MOST_BLOCKS);
    network->passes = reserve(file, network->pass_count, sizeof(Pass));
    for (size_t i = 0; i < network->pass_count && !file->status; i++) {
        network->passes[i].mixer = &mixers[read_number(file, 0, mixer_count - 1)];
        network->passes[i].feed_forward = &ffns[read_number(file, 0, ffn_count - 1)];
    }
}

static void read_network(File *file, Network *network) {
    size_t tokens = read_count(file, 1, MOST_TOKENS), width = read_number(file, 1, MOST_WIDTH);
    size_t hidden = network->hidden = read_number(file, 1, MOST_WIDTH);
    network->widest = padded(width);
    network->max_length = read_number(file, 1, MOST_LENGTH);
    network->post_norm = read_number(file, 0, 1);
    network->activation = read_number(file, GELU, RELU);
    network->pooling = read_number(file, MEAN, FIRST);
    network->pooler_activation = read_number(file, IDENTITY, TANH);
    network->normalised = read_number(file, 0, 1);
    network->epsilon = (float)read_double(file);

    network->tokens = read_matrix(file, tokens, width, 1);
    size_t segments = read_count(file, 0, MOST_BLOCKS);
    if (segments) network->segments = read_matrix(file, segments, width, 1);
    if (read_number(file, 0, 1)) network->positions = read_matrix(file, network->max_length, width, 1);
    if (network->post_norm) network->embedding_norm = read_norm(file, width);
    if (width != hidden) network->projection = read_linear(file, width, hidden);
    read_blocks(file, network);
    if (!network->post_norm) network->last_norm = read_norm(file, hidden);
    if (network->pooler_activation != IDENTITY) network->pooler = read_linear(file, hidden, hidden);
    network->classifier = read_linear(file, hidden, network->outputs);
    network->prototype_count = read_number(file, 0, file->model->task == TAGS ? 0 : MOST_WIDTH);
    if (network->prototype_count) {
        network->centre = read_array(file, hidden, sizeof(float));
        network->prototypes = read_linear(file, hidden, network->prototype_count);
        network->token_scores = read_matrix(file, tokens, 1, 1);
    }
}

/* The pieces are sorted, and each gives only what it does not share with the one before. Their ids follow. */
static void read_vocabulary(File *file, Tokenizer *tokenizer, size_t tokens) {
    size_t count = read_count(file, 1, tokens), id_bytes = tokens <= 1 << 16 ? 2 : 3, buckets = 2;
    size_t room = read_number(file, 0, (size_t)least(count, INT32_MAX / MOST_TOKEN_BYTES) * MOST_TOKEN_BYTES);
    while (buckets < 2 * count) buckets *= 2;
    tokenizer->bucket_mask = buckets - 1;
    tokenizer->buckets = reserve(file, buckets, sizeof(uint32_t));
    tokenizer->pieces = reserve(file, count, sizeof(Piece));
    uint8_t *spelling = reserve(file, room, 1);
    Piece last = {spelling, 0, 0};
    for (size_t i = 0; i < count; i++) {
        size_t shared = read_number(file, 0, last.length);
        Piece rest = read_piece(file);
        const uint8_t *id = read_bytes(file, id_bytes);
        if (!require(file, shared + rest.length <= least(room, MOST_TOKEN_BYTES))) return;
        copy_bytes(spelling, last.bytes, shared);
        copy_bytes(spelling + shared, rest.bytes, rest.length);
        last = (Piece){spelling, (uint32_t)(shared + rest.length), id[0] | id[1] << 8};
        if (id_bytes == 3) last.id |= (uint32_t)id[2] << 16;
        require(file, last.id < tokens);
        spelling += last.length;
        room -= last.length;

        tokenizer->pieces[i] = last;
        tokenizer->longest_piece = most(tokenizer->longest_piece, last.length);
        size_t bucket = hash_piece(last) & tokenizer->bucket_mask;
        while (tokenizer->buckets[bucket]) bucket = (bucket + 1) & tokenizer->bucket_mask;
        tokenizer->buckets[bucket] = (uint32_t)i + 1;
    }
}

static void read_characters(File *file, Tokenizer *tokenizer) {
    size_t first = 0;
    tokenizer->range_count = read_count(file, 1, 0x110000);
    tokenizer->ranges = reserve(file, tokenizer->range_count, sizeof(CharacterRange));
    size_t room = read_count(file, 0, 0x110000);
    uint32_t *symbols = reserve(file, room, sizeof(uint32_t));
    for (size_t i = 0; i < tokenizer->range_count && !file->status; i++) {
        size_t size = read_number(file, 1, 0x110000 - first), traits = read_number(file, 0, 63);
        size_t kind = traits & 7, count = kind == MAPPED ? read_number(file, 0, least(room, MOST_SYMBOLS)) : 0;
        require(file, kind <= MAPPED && (kind != HANGUL || (first >= 0xAC00 && first + size <= 0xD7A4)));
        tokenizer->ranges[i] = (CharacterRange){
            (uint32_t)first, (uint8_t)kind, traits >> 3 & 1, (uint8_t)(traits >> 4), (uint8_t)count, symbols};
        for (; count; count--, room--) *symbols++ = (uint32_t)read_number(file, 0, 0x10FFFF);
        first += size;
    }
    if (!require(file, first == 0x110000)) return;
    for (uint32_t code = 0; code < 128; code++) tokenizer->ascii[code] = *range_of(tokenizer, code);
}

static Template read_template(File *file, const Network *network, size_t texts) {
    Template template = {.count = read_count(file, texts, network->max_length)};
    size_t uses[3] = {0};
    template.slots = reserve(file, template.count, sizeof(Slot));
    for (size_t i = 0; i < template.count && !file->status; i++) {
        Slot *slot = &template.slots[i];
        slot->role = (uint32_t)read_number(file, SPECIAL_TOKEN, texts);
        slot->id = (uint32_t)read_number(file, 0, network->tokens.rows - 1);
        slot->segment = (uint32_t)read_number(file, 0, most(network->segments.rows, 1) - 1);
        uses[slot->role]++;
    }
    require(file, uses[FIRST_TEXT] == 1 && uses[SECOND_TEXT] == texts - 1);
    template.room = network->max_length - uses[SPECIAL_TOKEN];
    return template;
}

static void read_tokenizer(File *file, Tokenizer *tokenizer, const decoct_model *model) {
    size_t tokens = model->network.tokens.rows;
    tokenizer->unknown = (uint32_t)read_number(file, 0, tokens - 1);
    tokenizer->most_characters = read_number(file, 1, MOST_WORD_CHARACTERS);
    tokenizer->keeps_end = read_number(file, 0, 1);
    tokenizer->prefix = read_piece(file);
    tokenizer->single = read_template(file, &model->network, 1);
    if (model->pairs) tokenizer->pair = read_template(file, &model->network, 2);
    tokenizer->added_count = read_count(file, 0, tokens);
    tokenizer->added = reserve(file, tokenizer->added_count, sizeof(Piece));
    for (size_t i = 0; i < tokenizer->added_count && !file->status; i++) {
        Piece *added = &tokenizer->added[i];
        *added = read_piece(file);
        added->id = (uint32_t)read_number(file, 0, tokens - 1);
        if (require(file, added->length > 0)) tokenizer->starts_added[added->bytes[0]] = 1;
    }
    read_vocabulary(file, tokenizer, tokens);
    read_characters(file, tokenizer);
}

static void read_task(File *file, decoct_model *model) {
    model->about = read_string(file);
    model->task = read_number(file, CLASS, TAGS);
    model->pairs = read_number(file, 0, model->task < VECTOR);
    model->sigmoid = read_number(file, 0, 1);
    model->similarity = read_number(file, COSINE, MANHATTAN);
    size_t outputs = model->network.outputs = read_count(file, 1, MOST_WIDTH);
    model->labels = reserve(file, outputs, sizeof(char *));
    for (size_t i = 0; i < outputs && !file->status; i++) model->labels[i] = read_string(file);
    if (model->task == LABELS) model->thresholds = read_array(file, outputs, sizeof(double));
    if (model->task == TAGS) {
        model->tags = reserve(file, outputs, sizeof(Tag));
        for (size_t i = 0; i < outputs && !file->status; i++) {
            model->tags[i].prefix = read_number(file, TAG_O, TAG_S);
            model->tags[i].kind = read_number(file, 0, outputs);
            model->tags[i].name = read_string(file);
        }
        if (read_number(file, 0, 1)) model->may_follow = read_bytes(file, (uint64_t)(outputs + 1) * (outputs + 1));
    }
    model->quantile_count = read_count(file, 0, MOST_WIDTH);
    if (model->quantile_count) {
        model->quantiles = read_array(file, model->quantile_count, sizeof(double));
        model->min_familiarity = read_double(file);
        model->min_score = read_double(file);
    }
}

static uint32_t word_at(const uint8_t *bytes) {
    uint32_t word;
    copy_bytes(&word, bytes, sizeof word);
    return word;
}

/* The CRC-32 of zlib, four bytes at a step. */
static uint32_t checksum(const uint8_t *bytes, size_t size) {
    uint32_t table[4][256], crc = UINT32_MAX;
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t value = byte;
        for (int bit = 0; bit < 32; bit++) {
            value = value >> 1 ^ (value & 1 ? 0xEDB88320u : 0);
            if (bit % 8 == 7) table[bit / 8][byte] = value;
        }
    }
    for (; size >= 4; bytes += 4, size -= 4) {
        crc ^= word_at(bytes);
        crc = table[3][crc & 255] ^ table[2][crc >> 8 & 255] ^ table[1][crc >> 16 & 255] ^ table[0][crc >> 24];
    }
    for (; size; bytes++, size--) crc = table[0][(crc ^ *bytes) & 255] ^ crc >> 8;
    return ~crc;
}

static void choose_instructions(decoct_model *model);

/* The header has eight bytes that name the format, its version, and the checksum of the rest. */
decoct_status decoct_load(const void *bytes, size_t size, decoct_model **loaded) {
    const uint8_t *header = bytes;
    *loaded = NULL;
    if (size < 8 || !same_bytes(header, (const uint8_t *)"\x89" "decoct\n", 8)) return DECOCT_NOT_A_MODEL;
    if (size < HEADER_BYTES || !word_at(header + 8)) return DECOCT_DAMAGED;
    if (word_at(header + 8) > FORMAT_VERSION) return DECOCT_TOO_NEW;
    if (word_at(header + 12) != checksum(header + HEADER_BYTES, size - HEADER_BYTES)) return DECOCT_DAMAGED;

    Allocation *memory = NULL;
    decoct_model *model = allocate(&memory, 1, sizeof(decoct_model));
    uint8_t *own = model ? allocate(&memory, size, 1) : NULL;
    if (!own) {
        release(memory);
        return DECOCT_NO_MEMORY;
    }
    model->memory = memory;
    copy_bytes(own, bytes, size);
    File file = {own + HEADER_BYTES, own + size, model, DECOCT_OK};
    read_task(&file, model);
    read_network(&file, &model->network);
    read_tokenizer(&file, &model->tokenizer, model);
    if (require(&file, file.at == file.end)) {
        choose_instructions(model);
        *loaded = model;
    } else {
        decoct_free(model);
    }
    return file.status;
}

#ifndef DECOCT_NO_LIBC
decoct_status decoct_open(const char *path, decoct_model **model) {
    *model = NULL;
    FILE *file = fopen(path, "rb");
    if (!file) return DECOCT_UNREADABLE;
    decoct_status status = DECOCT_UNREADABLE;
    /* A folder opens, and fails only when it is read. */
    int is_readable = getc(file) != EOF || !ferror(file);
    long size = is_readable && !fseek(file, 0, SEEK_END) ? ftell(file) : -1;
    if (size >= 0 && !fseek(file, 0, SEEK_SET)) {
        void *bytes = malloc((size_t)size + 1);
        if (!bytes) status = DECOCT_NO_MEMORY;
        else if (fread(bytes, 1, (size_t)size, file) == (size_t)size) status = decoct_load(bytes, (size_t)size, model);
        free(bytes);
    }
    fclose(file);
    return status;
}
#endif

void decoct_free(decoct_model *model) {
    if (model) release(model->memory);
}

int32_t decoct_outputs(const decoct_model *model) { return (int32_t)model->network.outputs; }
const char *decoct_about(const decoct_model *model) { return model->about; }
const char *decoct_instructions(const decoct_model *model) { return model->instructions; }

const char *decoct_label(const decoct_model *model, int32_t index) {
    return index >= 0 && index < decoct_outputs(model) ? model->labels[index] : NULL;
}

const char *decoct_error(decoct_status status) {
    switch (status) {
    case DECOCT_OK: return "There is no error.";
    case DECOCT_UNREADABLE: return "The file cannot be opened or read.";
    case DECOCT_NOT_A_MODEL: return "The file is not a native decoct model.";
    case DECOCT_TOO_NEW: return "The file is in a later format. Use the runtime that was exported with it.";
    case DECOCT_DAMAGED: return "The file is cut off or damaged. Copy it again.";
    case DECOCT_NO_MEMORY: return "There is not enough memory.";
    case DECOCT_INVALID_UTF8: return "The text is not valid UTF-8.";
    case DECOCT_WRONG_INPUT: return "The model does not take this input. Check its task, and whether it reads pairs.";
    }
    return "The status is unknown.";
}

decoct_status decoct_session_new(const decoct_model *model, decoct_session **made) {
    const Network *network = &model->network;
    uint64_t length = network->max_length, widest = network->widest, outputs = network->outputs;
    Allocation *memory = NULL;
    decoct_session *session = *made = allocate(&memory, 1, sizeof(decoct_session));
    if (!session) return DECOCT_NO_MEMORY;
    int is_whole = 1;
#define RESERVE(field, count) is_whole &= !!(session->field = allocate(&memory, count, sizeof *session->field))
    for (int i = 0; i < 2; i++) RESERVE(texts[i].window, 2 * length);
    RESERVE(ids, length);
    RESERVE(segments, length);
    RESERVE(states, length * padded(network->hidden));
    RESERVE(normed, length * padded(network->hidden));
    RESERVE(local, length * padded(network->hidden));
    for (int i = 0; i < 3; i++) RESERVE(scratch[i], length * widest);
    RESERVE(queries, widest * PANEL);
    RESERVE(attention, length * PANEL);
    RESERVE(attended, widest * PANEL);
    for (int i = 0; i < 4; i++) RESERVE(rows[i], widest);
    RESERVE(logits, (model->task == TAGS ? length : 1) * network->classifier.outputs);
    RESERVE(outputs, 2 * outputs);
    RESERVE(totals, outputs + 1);
    RESERVE(probabilities, outputs);
    RESERVE(scores, outputs);
    RESERVE(chosen, outputs);
    if (model->may_follow) {
        RESERVE(run_spans, MOST_RUN);
        RESERVE(run_probabilities, MOST_RUN * outputs);
        RESERVE(best_before, MOST_RUN * outputs);
        RESERVE(path, MOST_RUN);
    }
#undef RESERVE
    session->memory = memory;
    session->model = model;
    if (is_whole) return DECOCT_OK;
    *made = NULL;
    release(memory);
    return DECOCT_NO_MEMORY;
}

void decoct_session_free(decoct_session *session) {
    if (session) release(session->memory);
}

/* ---- The tokenizer: BERT's normaliser and pre-tokenizer, then WordPiece ----------------------------------- */

#define INVALID UINT32_MAX

/* Decodes the character at `*at` and moves past it. Overlong forms and surrogates are INVALID. */
static uint32_t decode(const uint8_t *text, size_t length, size_t *at) {
    static const uint32_t lowest[] = {0, 0x80, 0x800, 0x10000};
    uint32_t code = text[(*at)++];
    if (code < 0x80) return code;
    size_t more = (size_t)(code >= 0xC0) + (code >= 0xE0) + (code >= 0xF0);
    if (!more || code >= 0xF8 || more > length - *at) return INVALID;
    code &= 0x3Fu >> more;
    for (size_t i = 0; i < more; i++) {
        if (text[*at] >> 6 != 2) return INVALID;
        code = code << 6 | (text[(*at)++] & 0x3F);
    }
    return code < lowest[more] || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000) ? INVALID : code;
}

/* Writes a character in UTF-8, and returns its bytes. */
static size_t encode(uint8_t *out, uint32_t code) {
    size_t more = (size_t)(code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    out[0] = (uint8_t)(more ? 0xFF80 >> more | code >> 6 * more : code);
    for (size_t i = 1; i <= more; i++) out[i] = (uint8_t)(0x80 | (code >> 6 * (more - i) & 0x3F));
    return more + 1;
}

static const CharacterRange *traits_of(const Tokenizer *tokenizer, uint32_t code) {
    return code < 128 ? &tokenizer->ascii[code] : range_of(tokenizer, code);
}

static void rewind_text(Text *text) {
    text->at = text->symbol_count = text->next_symbol = text->word_tokens = text->next_token = text->count = 0;
}

int32_t decoct_is_blank(const decoct_model *model, const char *text, size_t length) {
    for (size_t at = 0; at < length;) {
        uint32_t code = decode((const uint8_t *)text, length, &at);
        if (code == INVALID || traits_of(&model->tokenizer, code)->shows) return 0;
    }
    return 1;
}

/* Checks that a text is UTF-8, and sets `*blank` if it shows nothing. */
static decoct_status open_text(decoct_session *session, int side, const char *bytes, size_t length, int32_t *blank) {
    Text *text = &session->texts[side];
    text->tokenizer = &session->model->tokenizer;
    text->text = (const uint8_t *)bytes;
    text->length = length;
    rewind_text(text);
    for (size_t at = 0; at < length;)
        if (decode(text->text, length, &at) == INVALID) return DECOCT_INVALID_UTF8;
    *blank |= decoct_is_blank(session->model, bytes, length);
    return DECOCT_OK;
}

/* Reads the next character, and leaves its normal form in `symbols`. */
static void normalise(Text *text) {
    text->character.start = text->at;
    uint32_t code = decode(text->text, text->length, &text->at), *out = text->symbols;
    text->character.end = text->at;
    /* Only an added token that ends inside a character leads here. */
    if (code == INVALID) code = BREAK;
    const CharacterRange *traits = traits_of(text->tokenizer, code);
    if (traits->kind == LETTER) {
        *out++ = code;
    } else if (traits->kind == SPACE) {
        *out++ = BREAK;
    } else if (traits->kind == ALONE) {
        *out++ = BREAK;
        *out++ = code;
        *out++ = BREAK;
    } else if (traits->kind == HANGUL) {
        /* A syllable falls into two or three jamo, by the arithmetic in section 3.12 of the Unicode Standard. */
        uint32_t syllable = code - 0xAC00;
        *out++ = 0x1100 + syllable / 588;
        *out++ = 0x1161 + syllable % 588 / 28;
        if (syllable % 28) *out++ = 0x11A7 + syllable % 28;
    } else {
        for (size_t i = 0; i < traits->symbol_count; i++) *out++ = traits->symbols[i];
    }
    text->symbol_count = (size_t)(out - text->symbols);
    text->next_symbol = 0;
}

/* Returns the longest added token, such as [SEP], that is spelt out at this place. */
static const Piece *added_token(const Text *text) {
    const Tokenizer *tokenizer = text->tokenizer;
    const Piece *best = NULL;
    if (!tokenizer->starts_added[text->text[text->at]]) return NULL;
    for (const Piece *each = tokenizer->added; each < tokenizer->added + tokenizer->added_count; each++) {
        int may_win = each->length <= text->length - text->at && (!best || each->length > best->length);
        if (may_win && same_bytes(each->bytes, text->text + text->at, each->length)) best = each;
    }
    return best;
}

static const Piece *find_piece(const Tokenizer *tokenizer, uint32_t hash, Piece prefix, const uint8_t *bytes,
                               size_t length) {
    for (size_t bucket = hash; tokenizer->buckets[bucket &= tokenizer->bucket_mask]; bucket++) {
        const Piece *piece = &tokenizer->pieces[tokenizer->buckets[bucket] - 1];
        if (piece->length == prefix.length + length && same_bytes(piece->bytes, prefix.bytes, prefix.length) &&
            same_bytes(piece->bytes + prefix.length, bytes, length))
            return piece;
    }
    return NULL;
}

/* A normalised word. Character i has the bytes from `starts[i]`, and came from `sources[i]` of the text. */
typedef struct {
    uint8_t bytes[4 * MOST_WORD_CHARACTERS];
    size_t characters, starts[MOST_WORD_CHARACTERS + 1];
    decoct_span sources[MOST_WORD_CHARACTERS];
} Word;

/* Splits a word into the longest pieces, from the left. Returns how many, or 0 if a part of it has none. */
static size_t split_word(const Tokenizer *tokenizer, const Word *word, Token *tokens) {
    uint32_t hashes[MOST_WORD_CHARACTERS + 1];
    size_t count = 0;
    for (size_t first = 0, end; first < word->characters; first = end) {
        Piece prefix = first ? tokenizer->prefix : (Piece){0};
        size_t start = word->starts[first];
        uint32_t hash = hash_piece(prefix);
        for (end = first; end < word->characters && word->starts[end] - start < tokenizer->longest_piece;) {
            for (size_t at = word->starts[end]; at < word->starts[end + 1]; at++)
                hash = hash_byte(hash, word->bytes[at]);
            hashes[++end] = hash;
        }
        const Piece *piece = NULL;
        for (; end > first; end--) {
            piece = find_piece(tokenizer, hashes[end], prefix, word->bytes + start, word->starts[end] - start);
            if (piece) break;
        }
        if (!piece) return 0;
        tokens[count++] = (Token){piece->id, {word->sources[first].start, word->sources[end - 1].end}};
    }
    return count;
}

/* Tokenises the next word into `text->word`. Returns how many tokens it has, or 0 at the text's end. */
static size_t read_word(Text *text) {
    const Tokenizer *tokenizer = text->tokenizer;
    Word word;
    word.characters = word.starts[0] = 0;
    size_t end = 0;
    int is_too_long = 0;
    for (;;) {
        if (text->next_symbol == text->symbol_count) {
            if (text->at == text->length) break;
            const Piece *added = added_token(text);
            if (added && word.characters) break;
            if (added) {
                text->word[0] = (Token){added->id, {text->at, text->at + added->length}};
                text->at += added->length;
                return 1;
            }
            normalise(text);
            if (!text->symbol_count) continue;
        }
        uint32_t symbol = text->symbols[text->next_symbol++];
        if (symbol == BREAK && word.characters) break;
        if (symbol == BREAK) continue;
        end = text->character.end;
        is_too_long = word.characters == tokenizer->most_characters;
        if (is_too_long) continue;
        size_t start = word.starts[word.characters];
        word.sources[word.characters++] = text->character;
        word.starts[word.characters] = start + encode(word.bytes + start, symbol);
    }
    if (!word.characters) return 0;
    size_t count = is_too_long ? 0 : split_word(tokenizer, &word, text->word);
    if (!count) text->word[count++] = (Token){tokenizer->unknown, {word.sources[0].start, end}};
    return count;
}

/* Reads up to `count` tokens, and returns how many there were. */
static size_t read_tokens(Text *text, Token *tokens, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (text->next_token == text->word_tokens) {
            text->next_token = 0;
            if (!(text->word_tokens = read_word(text))) return i;
        }
        tokens[i] = text->word[text->next_token++];
    }
    return count;
}

static void first_window(Text *text, size_t room) {
    rewind_text(text);
    text->room = room;
    text->count = read_tokens(text, text->window, room);
}

/* Reads, behind the window, the tokens that the next one adds. It reads a third of this one again. */
static size_t read_ahead(Text *text) {
    return read_tokens(text, text->window + text->count, text->room - text->room / 3);
}

static size_t slide(Text *text, size_t tokens) {
    if (tokens) move_bytes(text->window, text->window + tokens, text->count * sizeof(Token));
    return tokens;
}

decoct_status decoct_tokenize(decoct_session *session, const char *text, size_t length, int32_t *ids,
                              size_t capacity, size_t *count) {
    int32_t blank = 0;
    decoct_status status = open_text(session, 0, text, length, &blank);
    Token token;
    for (*count = 0; !status && read_tokens(&session->texts[0], &token, 1); ++*count)
        if (*count < capacity) ids[*count] = (int32_t)token.id;
    return status;
}

/* ---- The answers ------------------------------------------------------------------------------------------ */

/* These three stand in for the maths library, so that there is none to link. */
static double exponential(double x) {
    if (!(x > -700)) return x < 0 ? 0 : x;
    if (x > 700) x = 700;
    int64_t exponent = (int64_t)(x * 1.4426950408889634 + 1023.5);
    double rest = x - (double)(exponent - 1023) * 0.6931471805599453, sum = 0, power;
    static const double taylor[] = {1. / 362880, 1. / 40320, 1. / 5040, 1. / 720, 1. / 120, 1. / 24, 1. / 6, .5, 1, 1};
    for (size_t i = 0; i < sizeof taylor / sizeof *taylor; i++) sum = sum * rest + taylor[i];
    exponent <<= 52;
    copy_bytes(&power, &exponent, sizeof power);
    return sum * power;
}

/* Newton's method, from a first guess that halves and negates the exponent. */
static inline float inverse_root(float x) {
    uint32_t bits;
    float root;
    copy_bytes(&bits, &x, sizeof bits);
    bits = 0x5F375A86 - (bits >> 1);
    copy_bytes(&root, &bits, sizeof root);
    for (int step = 0; step < 3; step++) root *= 1.5f - 0.5f * x * root * root;
    return root;
}

/* Thresholds were chosen on rounded scores, so they are compared with rounded ones. */
static double rounded(double x, double scale) {
    return x > -1e9 && x < 1e9 ? (double)(int64_t)(x * scale + (x < 0 ? -0.5 : 0.5)) / scale : x;
}

static double logistic(double x) { return 1 / (1 + exponential(-x)); }

static size_t argmax(const float *values, size_t count) {
    size_t best = 0;
    for (size_t i = 1; i < count; i++)
        if (values[i] > values[best]) best = i;
    return best;
}

/* Returns the likeliest. */
static size_t softmax(double *probabilities, const float *logits, size_t count) {
    size_t best = argmax(logits, count);
    double total = 0;
    for (size_t i = 0; i < count; i++) total += probabilities[i] = exponential((double)logits[i] - logits[best]);
    for (size_t i = 0; i < count; i++) probabilities[i] /= total;
    return best;
}

/* Runs the network on the texts' windows. Returns where the last text's tokens begin among the special ones. */
static size_t run_window(decoct_session *session, const Template *template) {
    size_t length = 0, lead = 0;
    for (const Slot *slot = template->slots; slot < template->slots + template->count; slot++) {
        const Text *text = slot->role == SPECIAL_TOKEN ? NULL : &session->texts[slot->role - FIRST_TEXT];
        if (text) lead = length;
        for (size_t i = 0; i < (text ? text->count : 1); i++, length++) {
            session->ids[length] = text ? text->window[i].id : slot->id;
            session->segments[length] = slot->segment;
        }
    }
    if (length) session->model->forward(session, length);
    return lead;
}

decoct_status decoct_run(decoct_session *session, const int32_t *ids, size_t count, const float **outputs) {
    const Network *network = &session->model->network;
    if (!count || count > network->max_length) return DECOCT_WRONG_INPUT;
    for (size_t i = 0; i < count; i++) {
        if (ids[i] < 0 || (size_t)ids[i] >= network->tokens.rows) return DECOCT_WRONG_INPUT;
        session->ids[i] = (uint32_t)ids[i];
        session->segments[i] = 0;
    }
    session->model->forward(session, count);
    *outputs = session->logits;
    return DECOCT_OK;
}

/* Returns how far the best logit leads the next. */
static double margin(const float *logits, size_t count) {
    size_t best = argmax(logits, count), next = best;
    for (size_t i = 0; i < count; i++)
        if (i != best && (next == best || logits[i] > logits[next])) next = i;
    return (double)logits[best] - logits[next];
}

/* Of a pair, a text that takes at most half of a window is in every window whole. */
static const Template *first_windows(decoct_session *session) {
    const Tokenizer *tokenizer = &session->model->tokenizer;
    Text *first = &session->texts[0], *second = &session->texts[1];
    if (!session->model->pairs) {
        first_window(first, tokenizer->single.room);
        return &tokenizer->single;
    }
    size_t room = tokenizer->pair.room;
    first_window(first, room);
    first_window(second, room);
    size_t first_room = least(room - 1, most(1, least(first->count, most(room / 2, room - second->count))));
    if (first->count + second->count >= room) {
        first_window(first, first_room);
        first_window(second, room - first_room);
    }
    return &tokenizer->pair;
}

/* Leaves in `outputs` the logits of a whole row, and then its raw familiarity.
 *
 * A classifier's are its windows' mean, weighted by margin, so that an undecided one counts for little. A text
 * has each label that any window has. A regression takes a text's mean, and a pair's best passage. */
static void read_row(decoct_session *session) {
    const decoct_model *model = session->model;
    const Template *template = first_windows(session);
    size_t count = model->network.outputs, windows = 0, moved;
    int takes_highest = model->task == LABELS || (model->task == NUMBER && model->pairs);
    double *totals = set_bytes(session->totals, 0, (count + 1) * sizeof(double)), weights = 0;
    do {
        run_window(session, template);
        const float *logits = session->logits;
        double weight = model->task == CLASS ? margin(logits, count) + 1e-6 : 1;
        for (size_t i = 0; i < count; i++) {
            if (!takes_highest) totals[i] += weight * logits[i];
            else if (!windows || logits[i] > totals[i]) totals[i] = logits[i];
        }
        totals[count] += weight * session->familiarity;
        weights += weight;
        windows++;
        moved = 0;
        for (size_t side = 0; side <= model->pairs; side++)
            moved += slide(&session->texts[side], read_ahead(&session->texts[side]));
    } while (moved);
    for (size_t i = 0; i <= count; i++)
        session->outputs[i] = (float)(takes_highest && i < count ? totals[i] : totals[i] / weights);
}

/* Returns the share of held-out rows below a value, interpolated between their evenly spaced quantiles. */
static double rank(const double *quantiles, size_t count, double value) {
    size_t above = 0;
    while (above < count && quantiles[above] <= value) above++;
    if (above == 0 || above == count) return above > 0;
    double low = quantiles[above - 1], high = quantiles[above];
    return ((double)above - 1 + (value - low) / (high - low)) / (double)(count - 1);
}

/* Lists the labels that reach their thresholds, best first. Returns the answer's confidence: the least of
 * their probabilities or, with none, the probability that the best label does not apply. */
static double choose_labels(decoct_session *session, decoct_answer *answer) {
    size_t count = 0;
    for (size_t i = 0; i < session->model->network.outputs; i++) {
        double probability = logistic(session->outputs[i]), score = rounded(probability, 1e6);
        if (!i || score > answer->score) {
            answer->index = (int32_t)i;
            answer->score = score;
        }
        if (!(probability >= session->model->thresholds[i])) continue;
        size_t place = count++;
        for (; place && session->scores[place - 1] < score; place--) {
            session->scores[place] = session->scores[place - 1];
            session->chosen[place] = session->chosen[place - 1];
        }
        session->scores[place] = score;
        session->chosen[place] = (int32_t)i;
    }
    answer->count = (int32_t)count;
    return count ? session->scores[count - 1] : 1 - answer->score;
}

static void classify(decoct_session *session, decoct_answer *answer) {
    const decoct_model *model = session->model;
    size_t count = model->network.outputs;
    double confidence;
    if (model->task == LABELS) {
        confidence = choose_labels(session, answer);
    } else {
        answer->index = (int32_t)softmax(session->probabilities, session->outputs, count);
        confidence = answer->score = rounded(session->probabilities[answer->index], 1e6);
    }
    answer->label = model->labels[answer->index];
    if (!model->quantile_count) return;
    answer->familiarity = rounded(rank(model->quantiles, model->quantile_count, session->outputs[count]), 1e4);
    answer->trusted = confidence >= model->min_score && answer->familiarity >= model->min_familiarity;
}

/* Embeds one of the texts, cut to a window. Returns whether that left anything out. */
static int embed(decoct_session *session, size_t side) {
    const Tokenizer *tokenizer = &session->model->tokenizer;
    size_t width = session->model->network.outputs;
    Text *text = &session->texts[0];
    text->text = session->texts[side].text;
    text->length = session->texts[side].length;
    first_window(text, tokenizer->single.room);
    size_t ahead = read_ahead(text);
    if (tokenizer->keeps_end && slide(text, ahead))
        while (slide(text, read_ahead(text))) continue;
    run_window(session, &tokenizer->single);
    copy_bytes(session->outputs + side * width, session->logits, width * sizeof(float));
    return ahead > 0;
}

/* Scores two vectors as sentence-transformers does: by cosine, dot product or negated distance. */
static double similarity(const float *first, const float *second, size_t width, size_t kind) {
    double dot = 0, first_squares = 0, second_squares = 0, squares = 0, steps = 0;
    for (size_t i = 0; i < width; i++) {
        double a = first[i], b = second[i];
        dot += a * b;
        first_squares += a * a;
        second_squares += b * b;
        squares += (a - b) * (a - b);
        steps += a > b ? a - b : b - a;
    }
    if (kind == COSINE) return dot * inverse_root((float)(first_squares * second_squares + 1e-24));
    if (kind == EUCLIDEAN) return -squares * inverse_root((float)(squares + 1e-24));
    return kind == DOT ? dot : -steps;
}

static decoct_status predict(decoct_session *session, size_t count, const char *texts[], const size_t lengths[],
                             decoct_answer *answer) {
    const decoct_model *model = session->model;
    size_t width = model->network.outputs;
    *answer = (decoct_answer){.familiarity = -1, .index = -1, .chosen = session->chosen, .scores = session->scores};
    if (model->task == TAGS || (model->task != VECTOR && count != 1 + model->pairs)) return DECOCT_WRONG_INPUT;
    for (size_t side = 0; side < count; side++) {
        decoct_status status = open_text(session, (int)side, texts[side], lengths[side], &answer->blank);
        if (status) return status;
    }
    if (answer->blank) return DECOCT_OK;
    const float *outputs = answer->outputs = session->outputs;
    if (model->task == VECTOR) {
        for (size_t side = 0; side < count; side++) answer->truncated |= embed(session, side);
        if (count == 2) answer->score = rounded(similarity(outputs, outputs + width, width, model->similarity), 1e6);
        return DECOCT_OK;
    }
    read_row(session);
    if (model->task == NUMBER) answer->score = rounded(model->sigmoid ? logistic(outputs[0]) : outputs[0], 1e6);
    else classify(session, answer);
    return DECOCT_OK;
}

decoct_status decoct_predict(decoct_session *session, const char *text, size_t length, decoct_answer *answer) {
    return predict(session, 1, &text, &length, answer);
}

decoct_status decoct_predict_pair(decoct_session *session, const char *first, size_t first_length,
                                  const char *second, size_t second_length, decoct_answer *answer) {
    const char *texts[] = {first, second};
    const size_t lengths[] = {first_length, second_length};
    return predict(session, 2, texts, lengths, answer);
}

/* ---- The tagger: tokens' logits become words' tags, and those become entities ----------------------------- */

/* Constrained decoding leaves a word as O if it is this likely to be, so it works on short runs of words. */
#define SURELY_OUTSIDE 0.999

typedef struct {
    decoct_session *session;
    /* The caller's words, if any, and the word that has no tag yet. */
    const decoct_span *words;
    size_t words_left, at;
    decoct_span word;
    int has_word;
    /* The words that wait for constrained decoding, and the tag before them. */
    size_t run, tag_before;
    /* The entity that is being read. Its last tag is NULL if no word can continue it. */
    decoct_entity entity;
    size_t entity_words;
    const Tag *open_tag;
    decoct_entity *entities;
    size_t capacity, count;
} Tagger;

static void next_word(Tagger *tagger) {
    if (tagger->words) {
        tagger->has_word = tagger->words_left > 0;
        if (tagger->has_word) tagger->word = *tagger->words++, tagger->words_left--;
        return;
    }
    const Text *text = &tagger->session->texts[0];
    tagger->has_word = 0;
    while (tagger->at < text->length) {
        size_t end = tagger->at;
        int word_class = traits_of(text->tokenizer, decode(text->text, text->length, &end))->word_class;
        if (tagger->has_word && word_class != IN_WORD) return;
        if (word_class != BETWEEN_WORDS) {
            tagger->word = (decoct_span){tagger->has_word ? tagger->word.start : tagger->at, end};
            tagger->has_word = 1;
        }
        tagger->at = end;
        if (word_class == WHOLE_WORD) return;
    }
}

static void end_entity(Tagger *tagger) {
    if (tagger->entity_words) {
        tagger->entity.score = rounded(tagger->entity.score / (double)tagger->entity_words, 1e6);
        if (tagger->count < tagger->capacity) tagger->entities[tagger->count] = tagger->entity;
        tagger->count++;
    }
    tagger->entity_words = 0;
    tagger->open_tag = NULL;
}

/* Adds a word to the entities. IOB1, BIO and BIOES read alike. */
static void give_tag(Tagger *tagger, decoct_span word, const Tag *tag, double score) {
    int may_continue = tag->prefix == TAG_I || tag->prefix == TAG_E;
    if (!(may_continue && tagger->open_tag && tagger->open_tag->kind == tag->kind)) {
        end_entity(tagger);
        if (tag->prefix == TAG_O) return;
        tagger->entity = (decoct_entity){0, tag->name, word};
    }
    tagger->entity.span.end = word.end;
    tagger->entity.score += score;
    tagger->entity_words++;
    tagger->open_tag = tag->prefix == TAG_B || tag->prefix == TAG_I ? tag : NULL;
}

/* Returns the likeliest of the tags that may come before `next`. Its likelihood is 0 if none may. */
static size_t best_before(const decoct_model *model, const double *totals, size_t next, double *likelihood) {
    size_t count = model->network.outputs, best = 0;
    *likelihood = 0;
    for (size_t tag = 0; tag < count; tag++)
        if (model->may_follow[tag * (count + 1) + next] && totals[tag] > *likelihood) *likelihood = totals[best = tag];
    return best;
}

/* Gives the waiting words their likeliest legal tags, by Viterbi's algorithm. If the run `goes_on`, it may
 * stop inside an entity. */
static void decode_run(Tagger *tagger, int goes_on) {
    decoct_session *session = tagger->session;
    const decoct_model *model = session->model;
    size_t count = model->network.outputs, words = tagger->run, last = 0;
    double *totals = session->totals, *next = session->scores, likelihood;
    for (size_t word = 0; word < words; word++) {
        for (size_t tag = last = 0; tag < count; tag++) {
            if (word) session->best_before[word * count + tag] = (uint32_t)best_before(model, totals, tag, &likelihood);
            else likelihood = model->may_follow[tagger->tag_before * (count + 1) + tag];
            next[tag] = likelihood * (session->run_probabilities[word * count + tag] + 1e-30);
            if (next[tag] > next[last]) last = tag;
        }
        for (size_t tag = 0; tag < count; tag++) totals[tag] = next[tag] / (next[last] + 1e-300);
    }
    if (words && !goes_on) last = best_before(model, totals, count, &likelihood);
    tagger->tag_before = goes_on ? last : count;
    for (size_t word = words; word-- > 0; last = session->best_before[word * count + last])
        session->path[word] = (uint32_t)last;
    for (size_t word = 0; word < words; word++) {
        size_t tag = session->path[word];
        give_tag(tagger, session->run_spans[word], &model->tags[tag], session->run_probabilities[word * count + tag]);
    }
    tagger->run = 0;
}

static void tag_outside(Tagger *tagger) {
    decode_run(tagger, 0);
    end_entity(tagger);
}

static void tag_word(Tagger *tagger, decoct_span word, const float *logits) {
    decoct_session *session = tagger->session;
    const decoct_model *model = session->model;
    size_t count = model->network.outputs, best = softmax(session->probabilities, logits, count);
    if (!model->may_follow) {
        give_tag(tagger, word, &model->tags[best], session->probabilities[best]);
    } else if (model->tags[best].prefix == TAG_O && session->probabilities[best] >= SURELY_OUTSIDE) {
        tag_outside(tagger);
    } else {
        if (tagger->run == MOST_RUN) decode_run(tagger, 1);
        for (size_t tag = 0; tag < count; tag++)
            session->run_probabilities[tagger->run * count + tag] = (float)session->probabilities[tag];
        session->run_spans[tagger->run++] = word;
    }
}

/* A word has the tag of the first token that covers a part of it. Words that share that token become one. */
static void tag_token(Tagger *tagger, decoct_span token, const float *logits) {
    decoct_span covered = {0};
    int covers = 0;
    for (; tagger->has_word && tagger->word.start < token.end; next_word(tagger)) {
        if (tagger->word.end <= token.start) {
            tag_outside(tagger);
        } else {
            covered = (decoct_span){covers ? covered.start : tagger->word.start, tagger->word.end};
            covers = 1;
        }
    }
    if (covers) tag_word(tagger, covered, logits);
}

decoct_status decoct_tag(decoct_session *session, const char *bytes, size_t length, const decoct_span *words,
                         size_t word_count, decoct_entity *entities, size_t capacity, size_t *count) {
    const decoct_model *model = session->model;
    int32_t blank = 0;
    *count = 0;
    decoct_status status = model->task == TAGS ? open_text(session, 0, bytes, length, &blank) : DECOCT_WRONG_INPUT;
    if (status || blank) return status;
    Tagger tagger = {.session = session, .words = words, .words_left = word_count, .entities = entities,
                     .capacity = capacity, .tag_before = model->network.outputs};
    next_word(&tagger);
    Text *text = &session->texts[0];
    first_window(text, model->tokenizer.single.room);
    size_t done = 0, ahead;
    do {
        size_t lead = run_window(session, &model->tokenizer.single);
        ahead = read_ahead(text);
        /* Of an overlap, each window gives the half nearer its middle. */
        size_t end = ahead ? ahead + (text->count - ahead) / 2 : text->count;
        for (size_t i = done; i < end; i++)
            tag_token(&tagger, text->window[i].span, session->logits + (lead + i) * model->network.classifier.outputs);
        done = end - ahead;
    } while (slide(text, ahead));
    tag_outside(&tagger);
    *count = tagger.count;
    return DECOCT_OK;
}

/* ---- The network, for each width of vector ---------------------------------------------------------------- */

/* out[row][column] = bias[column] + the sum over i of in[row][i] * weights[i][column], plus itself if `adds`.
 * Each `step` is the distance between neighbours along an axis. `bias` may be NULL. */
typedef struct {
    float *out;
    const float *in, *weights, *bias;
    size_t rows, depth, columns, out_step, in_row_step, in_depth_step, panel_step;
    int adds;
} Product;

#define PASTE(name, lanes) name##_##lanes
#define WITH_LANES(name, lanes) PASTE(name, lanes)
#define UNROLLED _Pragma("GCC unroll 16")
#define INLINE static inline __attribute__((always_inline)) TARGET
#define KERNEL static __attribute__((noinline)) TARGET

/* A tile of a product is TILE_ROWS by TILE_VECTORS, and fills most of the processor's registers. */
#define LANES 4
#define TARGET
#define TILE_ROWS 6
#ifdef __aarch64__
#define TILE_VECTORS 4
#else
#define TILE_VECTORS 2
#endif
#include "decoct.c"

#if defined(__x86_64__) && DECOCT_MOST_LANES >= 8
#include <cpuid.h>

#define LANES 8
#define TARGET __attribute__((target("avx2,fma")))
#define TILE_VECTORS 2
#include "decoct.c"

#if DECOCT_MOST_LANES >= 16
#define LANES 16
#define TARGET __attribute__((target("avx512f,avx512dq,avx2,fma")))
#define TILE_VECTORS 4
#include "decoct.c"
#endif
#endif

static void choose_instructions(decoct_model *model) {
    model->forward = forward_4;
    model->instructions = "128-bit vectors";
#if defined(__x86_64__) && DECOCT_MOST_LANES >= 8
    unsigned a, b, c, d, saved, needed = bit_OSXSAVE | bit_AVX | bit_FMA;
    if (!__get_cpuid(1, &a, &b, &c, &d) || (c & needed) != needed) return;
    /* The system must save the wide registers too, when it switches threads. */
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || !(b & bit_AVX2) || (saved & 0x06) != 0x06) return;
    model->forward = forward_8;
    model->instructions = "avx2";
#if DECOCT_MOST_LANES >= 16
    if (!(b & bit_AVX512F) || !(b & bit_AVX512DQ) || (saved & 0xE0) != 0xE0) return;
    model->forward = forward_16;
    model->instructions = "avx512";
#endif
#endif
}

#else /* LANES is defined: this is the network, with each of its names made distinct. */

#define Vector WITH_LANES(Vector, LANES)
#define Bits WITH_LANES(Bits, LANES)
#define splat WITH_LANES(splat, LANES)
#define lane_numbers WITH_LANES(lane_numbers, LANES)
#define where WITH_LANES(where, LANES)
#define larger WITH_LANES(larger, LANES)
#define magnitude WITH_LANES(magnitude, LANES)
#define sum_lanes WITH_LANES(sum_lanes, LANES)
#define exponentials WITH_LANES(exponentials, LANES)
#define sigmoid WITH_LANES(sigmoid, LANES)
#define hyperbolic_tangent WITH_LANES(hyperbolic_tangent, LANES)
#define gelu WITH_LANES(gelu, LANES)
#define activate WITH_LANES(activate, LANES)
#define multiply_tile WITH_LANES(multiply_tile, LANES)
#define multiply_columns WITH_LANES(multiply_columns, LANES)
#define multiply WITH_LANES(multiply, LANES)
#define dense WITH_LANES(dense, LANES)
#define layer_norm WITH_LANES(layer_norm, LANES)
#define unit_length WITH_LANES(unit_length, LANES)
#define filter_channels WITH_LANES(filter_channels, LANES)
#define attention_weights WITH_LANES(attention_weights, LANES)
#define attend WITH_LANES(attend, LANES)
#define recur WITH_LANES(recur, LANES)
#define convolve WITH_LANES(convolve, LANES)
#define encode_tokens WITH_LANES(encode_tokens, LANES)
#define familiarity_of WITH_LANES(familiarity_of, LANES)
#define forward_network WITH_LANES(forward, LANES)

typedef float Vector __attribute__((vector_size(4 * LANES)));
typedef int32_t Bits __attribute__((vector_size(4 * LANES)));

/* The vector that starts at a float, which must be aligned. */
#define AT(pointer) (*(Vector *)(pointer))

INLINE Vector splat(float x) { return x - (Vector){0}; }
INLINE Vector where(Bits mask, Vector yes, Vector no) { return (Vector)((mask & (Bits)yes) | (~mask & (Bits)no)); }
INLINE Vector larger(Vector a, Vector b) { return where(a > b, a, b); }
INLINE Vector magnitude(Vector x) { return (Vector)((Bits)x & INT32_MAX); }

INLINE Vector lane_numbers(void) {
    Vector numbers = {0};
    UNROLLED for (int i = 0; i < LANES; i++) numbers[i] = (float)i;
    return numbers;
}

INLINE float sum_lanes(Vector x) {
    typedef float Four __attribute__((vector_size(16)));
    Four total = {x[0], x[1], x[2], x[3]};
    UNROLLED for (int i = 4; i < LANES; i += 4) total += (Four){x[i], x[i + 1], x[i + 2], x[i + 3]};
    return (total[0] + total[2]) + (total[1] + total[3]);
}

/* For x of 0 or less. It stops at e to the -60, since subnormal numbers are slow. */
INLINE Vector exponentials(Vector x) {
    x = larger(splat(-60), x);
    Bits exponent = __builtin_convertvector(x * 1.44269504f + 127.5f, Bits) & 255;
    Vector rest = x - __builtin_convertvector(exponent - 127, Vector) * 0.693147181f;
    Vector sum = rest * (1.f / 720) + 1.f / 120;
    sum = ((((sum * rest + 1.f / 24) * rest + 1.f / 6) * rest + 0.5f) * rest + 1) * rest + 1;
    return sum * (Vector)(exponent << 23);
}

/* Lambert's continued fraction, to eleven terms. It is right to 1e-6, and reaches 1 where x is cut off. */
INLINE Vector hyperbolic_tangent(Vector x) {
    x = where(x > 7.6f, splat(7.6f), larger(splat(-7.6f), x));
    Vector s = x * x;
    Vector above = ((((s + 2145.f) * s + 675675.f) * s + 64324260.f) * s + 1964187225.f) * s + 13749310575.f;
    Vector below = ((((66 * s + 45045.f) * s + 7567560.f) * s + 413513100.f) * s + 6547290750.f) * s + 13749310575.f;
    return x * above / below;
}

INLINE Vector sigmoid(Vector x) { return 0.5f * hyperbolic_tangent(0.5f * x) + 0.5f; }

/* With the error function of Abramowitz and Stegun, 7.1.28, which is right to 3e-7. */
INLINE Vector gelu(Vector x) {
    Vector size = magnitude(x), z = size * 0.707106781f;
    Vector base = (z * 0.0000430638f + 0.0002765672f) * z + 0.0001520143f;
    base = (((base * z + 0.0092705272f) * z + 0.0422820123f) * z + 0.0705230784f) * z + 1;
    UNROLLED for (int i = 0; i < 4; i++) base *= base;
    return 0.5f * (x + size - size / base);
}

KERNEL void activate(float *values, size_t count, size_t kind) {
    for (float *at = values; at < values + count; at += LANES) {
        Vector x = AT(at);
        if (kind == GELU) AT(at) = gelu(x);
        else if (kind == GELU_TANH) AT(at) = x * sigmoid(1.59576912f * (x + 0.044715f * x * x * x));
        else if (kind == RELU) AT(at) = larger(splat(0), x);
        else if (kind == TANH) AT(at) = hyperbolic_tangent(x);
    }
}

/* `rows` and `vectors` are constants wherever this is called, so the sums stay in registers. */
INLINE void multiply_tile(const Product *product, size_t row, size_t column, int rows, int vectors) {
    Vector sums[TILE_ROWS][8];
    size_t row_step = product->in_row_step, depth_step = product->in_depth_step, out_step = product->out_step;
    size_t panel_step = product->panel_step;
    float *out = product->out + row * out_step + column;
    const float *in = product->in + row * row_step;
    const float *weights = product->weights + column / PANEL * panel_step + column % PANEL;
    UNROLLED for (int v = 0; v < vectors; v++) {
        Vector bias = product->bias ? AT(product->bias + column + v * LANES) : splat(0);
        UNROLLED for (int r = 0; r < rows; r++) sums[r][v] = bias;
    }
    for (size_t left = product->depth; left; left--, in += depth_step, weights += PANEL) {
        UNROLLED for (int r = 0; r < rows; r++) {
            Vector x = splat(in[r * row_step]);
            UNROLLED for (int v = 0; v < vectors; v++)
                sums[r][v] += x * AT(weights + v * LANES / PANEL * panel_step + v * LANES % PANEL);
        }
    }
    if (product->adds) {
        UNROLLED for (int r = 0; r < rows; r++)
            UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] += AT(out + r * out_step + v * LANES);
    }
    UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int v = 0; v < vectors; v++) AT(out + r * out_step + v * LANES) = sums[r][v];
}

INLINE void multiply_columns(const Product *product, size_t column, int vectors) {
    size_t row = 0, rows = product->rows;
    /* A last row or two would be slow by themselves, so they share a tile's rows in two smaller ones. */
    for (; rows - row == TILE_ROWS || rows - row > TILE_ROWS + 2; row += TILE_ROWS)
        multiply_tile(product, row, column, TILE_ROWS, vectors);
    for (; rows - row >= 4 && rows - row != 5; row += 4) multiply_tile(product, row, column, 4, vectors);
    if (rows - row >= 3) multiply_tile(product, row, column, 3, vectors), row += 3;
    for (; row < rows; row++) multiply_tile(product, row, column, 1, vectors);
}

KERNEL void multiply(const Product *product) {
    size_t column = 0, columns = product->columns;
    /* A single row needs a wider tile to keep the processor busy. */
    for (; product->rows == 1 && column + 8 * LANES <= columns; column += 8 * LANES)
        multiply_tile(product, 0, column, 1, 8);
    for (; column + TILE_VECTORS * LANES <= columns; column += TILE_VECTORS * LANES)
        multiply_columns(product, column, TILE_VECTORS);
    if (TILE_VECTORS > 2 && column + 2 * LANES <= columns) multiply_columns(product, column, 2), column += 2 * LANES;
    if (column < columns) multiply_columns(product, column, 1);
}

/* Applies a layer to rows of its padded width. */
INLINE void dense(float *out, const Linear *layer, const float *in, size_t rows, int adds) {
    multiply(&(Product){.out = out, .in = in, .weights = layer->weights, .bias = layer->bias, .rows = rows,
                        .depth = layer->inputs, .columns = layer->outputs, .out_step = layer->outputs,
                        .in_row_step = padded(layer->inputs), .in_depth_step = 1,
                        .panel_step = layer->inputs * PANEL, .adds = adds});
}

KERNEL void layer_norm(float *out, const Norm *norm, float epsilon, const float *in, size_t rows) {
    size_t step = padded(norm->width), whole = norm->width / LANES * LANES;
    float share = 1.f / (float)norm->width;
    Bits is_real = lane_numbers() < (float)(norm->width - whole);
    /* Each of these three takes a group of rows, whose long chains of arithmetic then overlap. */
    for (size_t first = 0; first < rows; first += 8, in += 8 * step, out += 8 * step) {
        size_t count = least(8, rows - first);
        float means[8], scales[8] = {0};
        for (size_t row = 0; row < count; row++) {
            Vector total = {0};
            for (size_t i = 0; i < step; i += LANES) total += AT(in + row * step + i);
            means[row] = sum_lanes(total) * share;
        }
        for (size_t row = 0; row < count; row++) {
            Vector squares = {0};
            for (size_t i = 0; i < norm->width; i += LANES) {
                Vector x = AT(in + row * step + i) - means[row];
                squares += i < whole ? x * x : where(is_real, x * x, splat(0));
            }
            scales[row] = sum_lanes(squares) * share;
        }
        for (size_t row = 0; row < 8; row++) scales[row] = inverse_root(scales[row] + epsilon);
        for (size_t row = 0; row < count; row++)
            for (size_t i = 0; i < step; i += LANES)
                AT(out + row * step + i) =
                    (AT(in + row * step + i) - means[row]) * scales[row] * AT(norm->gain + i) + AT(norm->bias + i);
    }
}

KERNEL void unit_length(float *values, size_t width) {
    Vector squares = {0};
    for (size_t i = 0; i < width; i += LANES) squares += AT(values + i) * AT(values + i);
    float scale = inverse_root(sum_lanes(squares) + 1e-12f);
    for (size_t i = 0; i < width; i += LANES) AT(values + i) *= scale;
}

/* The token under one tap of a convolution. It is `length` or more beyond either end of the row. */
#define TAPPED(mixer, token, tap) ((token) + ((tap) - (mixer)->kernel / 2) * (mixer)->dilation)

/* Filters each channel by itself. With `keeps`, the input is added to the result. */
KERNEL void filter_channels(float *out, const Mixer *mixer, const float *in, size_t length, int keeps) {
    const Linear *filters = &mixer->depthwise;
    size_t step = filters->outputs;
    for (size_t i = 0; i < step; i += LANES) {
        const float *weights = weight_at(filters, 0, i);
        for (size_t token = 0; token < length; token++) {
            Vector sum = AT(filters->bias + i);
            if (keeps) sum += AT(in + token * step + i);
            for (size_t tap = 0; tap < mixer->kernel; tap++) {
                size_t other = TAPPED(mixer, token, tap);
                if (other < length) sum += AT(in + other * step + i) * AT(weights + tap * PANEL);
            }
            AT(out + token * step + i) = sum;
        }
    }
}

/* Adds a head's bias by distance to a vector of queries' scores, and takes their exponentials. The queries lie
 * along the lanes, so no sum crosses them. Returns what each query's weights must be multiplied by. */
INLINE Vector attention_weights(float *scores, size_t keys, size_t first_query, const float *biases) {
    float slope = biases[0], offset = biases[1], ahead = biases[2];
    Vector distance = -(float)first_query - lane_numbers(), highest = splat(-3e38f), total = {0};
    for (float *at = scores; at < scores + keys * PANEL; at += PANEL, distance += 1) {
        AT(at) -= slope * magnitude(distance - offset) + where(distance > 0, splat(ahead), splat(0));
        highest = larger(highest, AT(at));
    }
    for (float *at = scores; at < scores + keys * PANEL; at += PANEL) total += AT(at) = exponentials(AT(at) - highest);
    return 1 / total;
}

/* Self-attention, for a panel of queries at a time, each of which is a column. */
KERNEL void attend(decoct_session *session, const Mixer *mixer, const float *in, size_t length) {
    float *queries = session->scratch[0], *keys = session->scratch[1], *values = session->scratch[2];
    size_t size = mixer->head_size, step = mixer->query.outputs;
    const Linear *output = &mixer->output;
    float scale = inverse_root((float)size);
    dense(keys, &mixer->key, in, length, 0);
    dense(values, &mixer->value, in, length, 0);
    dense(queries, &mixer->query, in, length, 0);
    for (size_t first = 0; first < length; first += PANEL) {
        size_t count = least(PANEL, length - first), columns = (count + LANES - 1) / LANES * LANES;
        for (size_t i = 0; i < output->inputs; i++) {
            float *row = session->queries + i * PANEL;
            AT(row + columns - LANES) = splat(0);
            for (size_t query = 0; query < count; query++) row[query] = queries[(first + query) * step + i] * scale;
        }
        for (size_t head = 0; head < mixer->heads; head++) {
            float *attended = session->attended + head * size * PANEL;
            Vector shares[PANEL / LANES];
            multiply(&(Product){.out = session->attention, .in = keys + head * size,
                                .weights = session->queries + head * size * PANEL, .rows = length, .depth = size,
                                .columns = columns, .out_step = PANEL, .in_row_step = step, .in_depth_step = 1});
            for (size_t i = 0; i < columns; i += LANES)
                shares[i / LANES] =
                    attention_weights(session->attention + i, length, first + i, mixer->distance_biases + 3 * head);
            multiply(&(Product){.out = attended, .in = values + head * size, .weights = session->attention,
                                .rows = size, .depth = length, .columns = columns, .out_step = PANEL,
                                .in_row_step = 1, .in_depth_step = step});
            for (size_t row = 0; row < size; row++)
                for (size_t i = 0; i < columns; i += LANES) AT(attended + row * PANEL + i) *= shares[i / LANES];
        }
        multiply(&(Product){.out = session->states + first * output->outputs, .in = session->attended,
                            .weights = output->weights, .bias = output->bias, .rows = count,
                            .depth = output->inputs, .columns = output->outputs, .out_step = output->outputs,
                            .in_row_step = 1, .in_depth_step = PANEL, .panel_step = output->inputs * PANEL,
                            .adds = 1});
    }
}

/* A bidirectional LSTM or GRU, with torch's order of gates. The two directions take turns, so each runs while
 * the other waits for its last result. */
KERNEL void recur(decoct_session *session, const Mixer *mixer, const float *in, size_t length) {
    size_t half = padded(mixer->from_state[0].inputs), gates = mixer->from_state[0].outputs;
    float *states = session->scratch[2];
    for (int direction = 0; direction < 2; direction++) {
        dense(session->scratch[direction], &mixer->from_input[direction], in, length, 0);
        set_bytes(session->rows[2 + direction], 0, half * sizeof(float));
    }
    for (size_t step = 0; step < length; step++) {
        const float *before[2];
        for (size_t direction = 0; direction < 2; direction++) {
            size_t last = direction ? length - step : step - 1;
            /* An LSTM's cell starts at zero, like the state, and a GRU's stays there. */
            before[direction] = step ? states + (2 * last + direction) * half : session->rows[2 + direction];
            dense(session->rows[direction], &mixer->from_state[direction], before[direction], 1, 0);
        }
        for (size_t direction = 0; direction < 2; direction++) {
            size_t token = direction ? length - 1 - step : step;
            float *state = states + (2 * token + direction) * half, *cell = session->rows[2 + direction];
            for (size_t i = 0; i < half; i += LANES) {
                const float *x = session->scratch[direction] + token * gates + i, *h = session->rows[direction] + i;
                Vector first = sigmoid(AT(x) + AT(h)), second = sigmoid(AT(x + half) + AT(h + half));
                if (mixer->kind == LSTM) {
                    Vector fresh = hyperbolic_tangent(AT(x + 2 * half) + AT(h + 2 * half));
                    AT(cell + i) = second * AT(cell + i) + first * fresh;
                    AT(state + i) = sigmoid(AT(x + 3 * half) + AT(h + 3 * half)) * hyperbolic_tangent(AT(cell + i));
                } else {
                    Vector fresh = hyperbolic_tangent(AT(x + 2 * half) + first * AT(h + 2 * half));
                    AT(state + i) = fresh + second * (AT(before[direction] + i) - fresh);
                }
            }
        }
    }
    dense(session->states, &mixer->output, states, length, 1);
}

/* The gated, dilated and separable convolutions. */
KERNEL void convolve(decoct_session *session, const Mixer *mixer, const float *in, size_t length) {
    size_t step = padded(mixer->norm.width);
    float *taps = session->scratch[0], *filtered = session->scratch[1];
    if (mixer->kind == SEPARABLE_CONV) filter_channels(taps, mixer, in, length, 0);
    for (size_t at = 0; mixer->kind != SEPARABLE_CONV && at < length * mixer->kernel; at++) {
        size_t other = TAPPED(mixer, at / mixer->kernel, at % mixer->kernel);
        for (size_t i = 0; i < step; i += LANES)
            AT(taps + at * step + i) = other < length ? AT(in + other * step + i) : splat(0);
    }
    dense(filtered, &mixer->filters, taps, length, 0);
    if (mixer->kind != GATED_CONV) {
        activate(filtered, length * mixer->filters.outputs, RELU);
        dense(session->states, &mixer->output, filtered, length, 1);
        return;
    }
    for (size_t token = 0; token < length; token++, filtered += 2 * step)
        for (size_t i = 0; i < step; i += LANES)
            AT(session->states + token * step + i) += AT(filtered + i) * sigmoid(AT(filtered + step + i));
}

/* Leaves each token's last hidden state in `states`. */
KERNEL void encode_tokens(decoct_session *session, size_t length) {
    const Network *network = &session->model->network;
    float *states = session->states, *normed = network->post_norm ? states : session->normed;
    float *vectors = network->projection.weights ? session->scratch[0] : states, epsilon = network->epsilon;
    size_t width = padded(network->tokens.columns);
    set_bytes(vectors, 0, length * width * sizeof(float));
    for (size_t token = 0; token < length; token++) {
        add_row(vectors + token * width, &network->tokens, session->ids[token]);
        if (network->segments.rows) add_row(vectors + token * width, &network->segments, session->segments[token]);
        if (network->positions.rows) add_row(vectors + token * width, &network->positions, token);
    }
    if (network->post_norm) layer_norm(vectors, &network->embedding_norm, epsilon, vectors, length);
    if (network->projection.weights) dense(states, &network->projection, vectors, length, 0);

    for (const Pass *pass = network->passes; pass < network->passes + network->pass_count; pass++) {
        const Mixer *mixer = pass->mixer;
        if (mixer->kind != NO_MIXER) {
            if (!network->post_norm) layer_norm(normed, &mixer->norm, epsilon, states, length);
            if (mixer->kind == CONV_ATTENTION) {
                filter_channels(session->local, mixer, normed, length, 1);
                attend(session, mixer, session->local, length);
            } else if (mixer->kind == ATTENTION) {
                attend(session, mixer, normed, length);
            } else if (mixer->kind == LSTM || mixer->kind == GRU) {
                recur(session, mixer, normed, length);
            } else {
                convolve(session, mixer, normed, length);
            }
            if (network->post_norm) layer_norm(states, &mixer->norm, epsilon, states, length);
        }
        const FeedForward *ffn = pass->feed_forward;
        if (!network->post_norm) layer_norm(normed, &ffn->norm, epsilon, states, length);
        dense(session->scratch[0], &ffn->up, normed, length, 0);
        activate(session->scratch[0], length * ffn->up.outputs, network->activation);
        dense(states, &ffn->down, session->scratch[0], length, 1);
        if (network->post_norm) layer_norm(states, &ffn->norm, epsilon, states, length);
    }
    if (!network->post_norm) layer_norm(states, &network->last_norm, epsilon, states, length);
}

/* The cosine of the pooled state to its nearest prototype, lowered where the tokens are unusual. */
KERNEL float familiarity_of(decoct_session *session, const float *pooled, size_t length) {
    const Network *network = &session->model->network;
    float *direction = session->rows[1], *cosines = session->rows[2], tokens = 0;
    size_t step = padded(network->hidden);
    for (size_t i = 0; i < step; i += LANES) AT(direction + i) = AT(pooled + i) - AT(network->centre + i);
    unit_length(direction, step);
    dense(cosines, &network->prototypes, direction, 1, 0);
    for (size_t token = 0; token < length; token++) add_row(&tokens, &network->token_scores, session->ids[token]);
    return cosines[argmax(cosines, network->prototype_count)] + (tokens < 0 ? tokens / (float)length : 0);
}

/* Runs the session's `ids` and `segments`, and leaves its `logits` and any `familiarity`. */
KERNEL void forward_network(decoct_session *session, size_t length) {
    const Network *network = &session->model->network;
    size_t step = padded(network->hidden), rows = session->model->task == TAGS ? length : 1;
    float *states = session->states;
    encode_tokens(session, length);
    if (session->model->task != TAGS && network->pooling != FIRST) {
        for (size_t i = 0; i < step; i += LANES) {
            Vector pooled = AT(states + i);
            for (const float *at = states + step + i; at < states + length * step; at += step)
                pooled = network->pooling == MAX ? larger(pooled, AT(at)) : pooled + AT(at);
            AT(states + i) = network->pooling == MAX ? pooled : pooled / (float)length;
        }
    }
    if (network->prototype_count) session->familiarity = familiarity_of(session, states, length);
    if (network->pooler.weights) {
        dense(session->normed, &network->pooler, states, rows, 0);
        activate(states = session->normed, rows * step, network->pooler_activation);
    }
    dense(session->logits, &network->classifier, states, rows, 0);
    if (network->normalised) unit_length(session->logits, network->classifier.outputs);
}

#undef LANES
#undef TARGET
#undef TILE_VECTORS
#endif
