/* Growing arrays: of pointers, of strings, and of string pairs. All start zeroed. */
#pragma once

#include "base/memory.h"

struct vec {
    void **items;
    size_t count;
};

/* VEC_EACH (struct task, task, &group->tasks), or VEC_EACH (char, text, &strings). */
#define VEC_EACH(type, item, vec)                                                                  \
    for (type * item, *const *item##_at = (void *)(vec)->items;                                    \
         item##_at && item##_at < (type *const *)(vec)->items + (vec)->count &&                    \
         ((item) = *item##_at, true);                                                              \
         item##_at++)

void vec_push(struct vec *vec, void *item);
/* Keeps the order. Not while walking the vector. */
void vec_remove(struct vec *vec, const void *item);
/* Frees the array, not the items. */
void vec_clear(struct vec *vec);

/* Owns its strings. Unless it is empty, `items` ends with NULL, as execve wants. */
struct strings {
    char **items;
    size_t count;
};

void strings_add(struct strings *strings, const char *text);
/* Adds a string from malloc without copying it. */
void strings_adopt(struct strings *strings, char *text);
bool strings_contain(const struct strings *strings, const char *text);
char *strings_join(const struct strings *strings, const char *separator);
void strings_clear(struct strings *strings);

/* Owns its strings; sorted by key. */
struct string_map {
    struct string_pair {
        char *key, *value;
    } * pairs;
    size_t count;
};

void string_map_set(struct string_map *map, const char *key, const char *value);
void string_map_remove(struct string_map *map, const char *key);
/* NULL if absent. */
const char *string_map_get(const struct string_map *map, const char *key);
void string_map_merge(struct string_map *into, const struct string_map *from);
void string_map_clear(struct string_map *map);
