#include "base/vec.h"

#include "base/buf.h"

/* Doubles at each power of two, so the capacity need not be stored. One slot stays spare. */
static void *grow(void *items, size_t count, size_t size) {
    return count & (count - 1) ? items : xreallocarray(items, MAX(count * 2, 1) + 1, size);
}

void vec_push(struct vec *vec, void *item) {
    vec->items = grow(vec->items, vec->count, sizeof(void *));
    vec->items[vec->count++] = item;
}

void vec_remove(struct vec *vec, const void *item) {
    size_t remaining = 0;
    for (size_t i = 0; i < vec->count; i++)
        if (vec->items[i] != item)
            vec->items[remaining++] = vec->items[i];
    vec->count = remaining;
}

void vec_clear(struct vec *vec) {
    free(vec->items);
    *vec = (struct vec){0};
}

void strings_adopt(struct strings *strings, char *text) {
    strings->items = grow(strings->items, strings->count, sizeof(char *));
    strings->items[strings->count++] = text;
    strings->items[strings->count] = NULL;
}

void strings_add(struct strings *strings, const char *text) {
    strings_adopt(strings, xstrdup(text));
}

bool strings_contain(const struct strings *strings, const char *text) {
    for (size_t i = 0; i < strings->count; i++)
        if (strcmp(strings->items[i], text) == 0)
            return true;
    return false;
}

char *strings_join(const struct strings *strings, const char *separator) {
    AUTO_BUF struct buf joined = {0};
    for (size_t i = 0; i < strings->count; i++)
        buf_printf(&joined, "%s%s", i ? separator : "", strings->items[i]);
    return xstrdup(buf_text(&joined));
}

void strings_clear(struct strings *strings) {
    for (size_t i = 0; i < strings->count; i++)
        free(strings->items[i]);
    free(strings->items);
    *strings = (struct strings){0};
}

/* Where the key is, or belongs. */
static size_t position(const struct string_map *map, const char *key, bool *found) {
    size_t low = 0, high = map->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (strcmp(map->pairs[middle].key, key) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    *found = low < map->count && strcmp(map->pairs[low].key, key) == 0;
    return low;
}

void string_map_set(struct string_map *map, const char *key, const char *value) {
    bool found;
    size_t at = position(map, key, &found);
    char *copy = xstrdup(value);
    if (found) {
        free(map->pairs[at].value);
        map->pairs[at].value = copy;
        return;
    }
    map->pairs = grow(map->pairs, map->count, sizeof(*map->pairs));
    memmove(&map->pairs[at + 1], &map->pairs[at], (map->count++ - at) * sizeof(*map->pairs));
    map->pairs[at] = (struct string_pair){xstrdup(key), copy};
}

void string_map_remove(struct string_map *map, const char *key) {
    bool found;
    size_t at = position(map, key, &found);
    if (!found)
        return;
    free(map->pairs[at].key);
    free(map->pairs[at].value);
    memmove(&map->pairs[at], &map->pairs[at + 1], (--map->count - at) * sizeof(*map->pairs));
}

const char *string_map_get(const struct string_map *map, const char *key) {
    bool found;
    size_t at = position(map, key, &found);
    return found ? map->pairs[at].value : NULL;
}

void string_map_merge(struct string_map *into, const struct string_map *from) {
    for (size_t i = 0; i < from->count; i++)
        string_map_set(into, from->pairs[i].key, from->pairs[i].value);
}

void string_map_clear(struct string_map *map) {
    for (size_t i = 0; i < map->count; i++) {
        free(map->pairs[i].key);
        free(map->pairs[i].value);
    }
    free(map->pairs);
    *map = (struct string_map){0};
}
