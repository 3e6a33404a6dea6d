#include "model/job/constraint.h"

#include <math.h>

#include "base/text.h"
#include "model/check.h"
#include "model/job/version.h"
#include "model/regexp.h"

#define MAX_CONSTRAINTS 64
#define MAX_SIDE_BYTES 1024

enum test {
    TEST_EQUAL,
    TEST_DIFFERENT,
    TEST_LESS,
    TEST_AT_MOST,
    TEST_MORE,
    TEST_AT_LEAST,
    TEST_SET,
    TEST_NOT_SET,
    TEST_REGEXP,
    TEST_HAS_ALL,
    TEST_HAS_ANY,
    TEST_VERSION,
    TEST_SEMVER,
    TEST_DISTINCT_HOSTS,
    TEST_DISTINCT_PROPERTY,
    TEST_UNKNOWN
};

static const struct {
    const char *name;
    enum test test;
    const char *shorthand_sets; /* the side that `name = "..."` stands for */
} operators[] = {
    {"=", TEST_EQUAL, NULL},
    {"==", TEST_EQUAL, NULL},
    {"is", TEST_EQUAL, NULL},
    {"!=", TEST_DIFFERENT, NULL},
    {"not", TEST_DIFFERENT, NULL},
    {"<", TEST_LESS, NULL},
    {"<=", TEST_AT_MOST, NULL},
    {">", TEST_MORE, NULL},
    {">=", TEST_AT_LEAST, NULL},
    {"is_set", TEST_SET, NULL},
    {"is_not_set", TEST_NOT_SET, NULL},
    {"regexp", TEST_REGEXP, "RTarget"},
    {"set_contains", TEST_HAS_ALL, "RTarget"},
    {"set_contains_all", TEST_HAS_ALL, "RTarget"},
    {"set_contains_any", TEST_HAS_ANY, "RTarget"},
    {"version", TEST_VERSION, "RTarget"},
    {"semver", TEST_SEMVER, "RTarget"},
    {"distinct_hosts", TEST_DISTINCT_HOSTS, "RTarget"},
    {"distinct_property", TEST_DISTINCT_PROPERTY, "LTarget"},
};

static enum test test_of(const struct constraint *constraint) {
    for (size_t i = 0; i < ARRAY_SIZE(operators); i++)
        if (text_equal(operators[i].name, constraint->operator))
            return operators[i].test;
    return TEST_UNKNOWN;
}

static int expand(json_t *constraint, struct error *err) {
    for (size_t i = 0; i < ARRAY_SIZE(operators); i++) {
        const char *name = operators[i].name, *side = operators[i].shorthand_sets;
        json_t *value = side ? json_object_get(constraint, name) : NULL;
        if (!value)
            continue;
        if (*json_text_at(constraint, "Operand") || *json_text_at(constraint, side))
            return error_set(err, ERR_INVALID,
                             "a constraint's \"%s\" clashes with another of its fields", name);
        json_set_text(constraint, "Operand", name);
        json_object_set(constraint, side, value);
        json_object_del(constraint, name);
    }
    json_object_update_missing_new(constraint, json_pack("{ss}", "Operand", "="));
    return 0;
}

int constraints_expand(json_t *list, struct error *err) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (expand(json_array_get(list, i), err) < 0)
            return -1;
    return 0;
}

static bool is_reference(const char *side) {
    return text_after(side, "${") && text_ends_with(side, "}");
}

/* The value of one side of a constraint; NULL if the node lacks the attribute that it refers to. */
static const char *resolve(const char *side, const struct node *node) {
    if (!is_reference(side))
        return side;
    AUTO_FREE char *name = xstrndup(side + 2, strlen(side) - 3);
    return node_lookup(node, name);
}

static bool to_real(const char *text, double *out) {
    char *end;
    *out = strtod(text, &end);
    return end != text && !*end && !isnan(*out);
}

static int compare(const char *left, const char *right) {
    int64_t a, b;
    if (text_to_int(left, INT64_MIN, INT64_MAX, &a) && text_to_int(right, INT64_MIN, INT64_MAX, &b))
        return (a > b) - (a < b);
    double x, y;
    if (to_real(left, &x) && to_real(right, &y))
        return (x > y) - (x < y);
    return strcmp(left, right);
}

static void split_set(const char *text, struct strings *members) {
    do {
        text += strspn(text, " \t");
        size_t whole = strcspn(text, ","), len = whole;
        while (len && strchr(" \t", text[len - 1]))
            len--;
        strings_adopt(members, xstrndup(text, len));
        text += whole;
    } while (*text++);
}

static bool set_contains(const char *left, const char *right, bool needs_all) {
    CLEANUP(strings_clear) struct strings has = {0};
    CLEANUP(strings_clear) struct strings wanted = {0};
    split_set(left, &has);
    split_set(right, &wanted);
    size_t found = 0;
    VEC_EACH (const char, member, &wanted)
        found += strings_contain(&has, member);
    return needs_all ? found == wanted.count : found > 0;
}

static int matches(const char *text, const char *pattern, struct error *err) {
    CLEANUP(regexp_freep) struct regexp *regexp = regexp_new(pattern, err);
    return regexp ? regexp_match(regexp, text, err) : -1;
}

/* 1, 0, or -1 if the right side is unusable. A side that the node lacks is NULL. */
static int passes(enum test test, const char *left, const char *right, struct error *err) {
    if (test == TEST_DISTINCT_HOSTS || test == TEST_DISTINCT_PROPERTY)
        return 1;
    if (test == TEST_SET || test == TEST_NOT_SET)
        return (left != NULL) == (test == TEST_SET);
    if (!left || !right)
        return test == TEST_DIFFERENT && left != right;
    switch (test) {
    case TEST_EQUAL:
        return text_equal(left, right);
    case TEST_DIFFERENT:
        return !text_equal(left, right);
    case TEST_LESS:
        return compare(left, right) < 0;
    case TEST_AT_MOST:
        return compare(left, right) <= 0;
    case TEST_MORE:
        return compare(left, right) > 0;
    case TEST_AT_LEAST:
        return compare(left, right) >= 0;
    case TEST_REGEXP:
        return matches(left, right, err);
    case TEST_HAS_ALL:
    case TEST_HAS_ANY:
        return set_contains(left, right, test == TEST_HAS_ALL);
    case TEST_VERSION:
        return version_meets(left, right, VERSION_LOOSE, err);
    case TEST_SEMVER:
        return version_meets(left, right, VERSION_SEMVER, err);
    default:
        return error_set(err, ERR_INVALID, "unknown operator");
    }
}

char *constraint_describe(const struct constraint *constraint) {
    return xasprintf("%s%s%s%s%s", constraint->left, *constraint->left ? " " : "",
                     constraint->operator, * constraint->right ? " " : "", constraint->right);
}

char *constraints_first_unmet(const struct vec *constraints, const struct node *node) {
    VEC_EACH (const struct constraint, constraint, constraints) {
        struct error err;
        int result = passes(test_of(constraint), resolve(constraint->left, node),
                            resolve(constraint->right, node), &err);
        if (result > 0)
            continue;
        AUTO_FREE char *rule = constraint_describe(constraint);
        return result ? xasprintf("%s (%s)", rule, err.message) : TAKE(rule);
    }
    return NULL;
}

/* -1 if the value is not one that the operator takes. */
static int64_t read_limit(const struct constraint *constraint) {
    enum test test = test_of(constraint);
    if (test != TEST_DISTINCT_HOSTS && test != TEST_DISTINCT_PROPERTY)
        return 0;
    if (!*constraint->right)
        return 1;
    bool is_on;
    int64_t limit;
    if (test == TEST_DISTINCT_HOSTS)
        return text_to_bool(constraint->right, &is_on) ? is_on : -1;
    return text_to_int(constraint->right, 1, INT32_MAX, &limit) ? limit : -1;
}

int64_t constraint_distinct_limit(const struct constraint *constraint) {
    int64_t limit = read_limit(constraint);
    return MAX(limit, 0);
}

const char *constraint_distinct_value(const struct constraint *constraint,
                                      const struct node *node) {
    return test_of(constraint) == TEST_DISTINCT_HOSTS ? node->id : resolve(constraint->left, node);
}

static int check_reference(const char *side, struct error *err) {
    static const struct node blank = {
        .id = "", .name = "", .datacenter = "", .pool = "", .class = ""};
    if (!is_reference(side) || text_after(side, "${attr.") || text_after(side, "${meta.") ||
        resolve(side, &blank))
        return 0;
    return error_set(err, ERR_INVALID, "%s is nothing that a node has", side);
}

static int refuse_operator(const char *name, struct error *err) {
    const char *names[ARRAY_SIZE(operators) + 1] = {0};
    for (size_t i = 0; i < ARRAY_SIZE(operators); i++)
        names[i] = operators[i].name;
    AUTO_FREE char *hint = suggestion_for(name, names);
    return error_set(err, ERR_INVALID, "unknown operator \"%s\"%s", name, hint);
}

static int validate(const struct constraint *constraint, struct error *err) {
    const char *left = constraint->left, *right = constraint->right;
    if (check_text("attribute", left, MAX_SIDE_BYTES, err) < 0 ||
        check_text("value", right, MAX_SIDE_BYTES, err) < 0 ||
        check_name("operator", constraint->operator, "", err) < 0 ||
        check_reference(left, err) < 0 || check_reference(right, err) < 0)
        return -1;
    enum test test = test_of(constraint);
    if (test == TEST_UNKNOWN)
        return refuse_operator(constraint->operator, err);
    if (!*left && test != TEST_DISTINCT_HOSTS)
        return error_set(err, ERR_INVALID, "attribute is missing");
    if (read_limit(constraint) < 0)
        return error_set(err, ERR_INVALID, "%s takes %s, not \"%s\"", constraint->operator,
                         test == TEST_DISTINCT_HOSTS ? "true or false" : "a count from 1", right);
    if (*right && (test == TEST_SET || test == TEST_NOT_SET))
        return error_set(err, ERR_INVALID, "%s takes no value", constraint->operator);
    bool may_be_empty = test == TEST_EQUAL || test == TEST_DIFFERENT || test == TEST_SET ||
                        test == TEST_NOT_SET || read_limit(constraint) > 0;
    if (!*right && !may_be_empty)
        return error_set(err, ERR_INVALID, "%s needs a value", constraint->operator);
    return is_reference(right) || passes(test, "", right, err) >= 0 ? 0 : -1;
}

int constraints_validate(const struct vec *constraints, struct error *err) {
    if (check_range("the number of constraints", (int64_t)constraints->count, 0, MAX_CONSTRAINTS,
                    err) < 0)
        return -1;
    for (size_t i = 0; i < constraints->count; i++)
        if (validate(constraints->items[i], err) < 0)
            return error_wrap(err, "constraint %zu", i + 1);
    return 0;
}
