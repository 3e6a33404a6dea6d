#include "auth/rules.h"

#include <ctype.h>
#include <strings.h>

#include "auth/command.h"
#include "base/text.h"
#include "hcl/hcl.h"

#define DENY "deny"

static const struct {
    const char *name;
    const char *label_punctuation; /* NULL for a block with no label */
} kinds[RULE_KIND_COUNT] = {
    [RULE_NAMESPACE] = {"namespace", "-*"},  [RULE_HOST_VOLUME] = {"host_volume", "-*"},
    [RULE_NODE_POOL] = {"node_pool", "-_*"}, [RULE_NODE] = {"node", NULL},
    [RULE_AGENT] = {"agent", NULL},          [RULE_OPERATOR] = {"operator", NULL},
    [RULE_QUOTA] = {"quota", NULL},          [RULE_PLUGIN] = {"plugin", NULL},
};

static const struct {
    const char *name;
    enum shorthand bit;
} shorthands[] = {{"list", IN_LIST}, {"read", IN_READ}, {"write", IN_WRITE}, {"scale", IN_SCALE}};

bool rule_kind_has_label(enum rule_kind kind) {
    return kinds[kind].label_punctuation;
}

bool is_acl_name(const char *text, const char *punctuation) {
    for (const char *at = text; *at; at++)
        if (!isalnum((unsigned char)*at) && !strchr(punctuation, *at))
            return false;
    return *text && strlen(text) <= MAX_ACL_NAME_BYTES;
}

/* Nomad reads the names of blocks and attributes in any case. */
static bool is_named(const struct hcl_item *item, const char *name) {
    return strcasecmp(item->name, name) == 0;
}

/* False if the rule's kind has no such shorthand. */
static bool grant_shorthand(struct rule *rule, const char *name) {
    unsigned bit = 0;
    for (size_t i = 0; i < ARRAY_SIZE(shorthands); i++)
        if (text_equal(shorthands[i].name, name))
            bit = shorthands[i].bit;
    bool known = false;
    for (size_t i = 0; i < CAP_COUNT; i++)
        if (capability_rows[i].kind == rule->kind && capability_rows[i].shorthands & bit)
            known = rule->grants.held[i] = true;
    return known;
}

/* False if the rule's kind has no such capability. */
static bool grant_capability(struct rule *rule, const char *name) {
    for (size_t i = 0; i < CAP_COUNT; i++) {
        const struct capability_row *row = &capability_rows[i];
        if (row->kind == rule->kind && row->name && text_equal(row->name, name)) {
            rule->grants.held[i] = true;
            return true;
        }
    }
    return false;
}

static int read_shorthand(struct rule *rule, const struct hcl_item *item, struct error *err) {
    const char *name = json_string_value(item->value);
    if (!name)
        return hcl_error(item, err, "policy must be a string, such as \"read\"");
    if (text_equal(name, DENY))
        rule->grants.denied = true;
    else if ((*name || !rule_kind_has_label(rule->kind)) && !grant_shorthand(rule, name))
        return hcl_error(item, err, "\"%s\" is not a %s policy", name, kinds[rule->kind].name);
    return 0;
}

static int read_capabilities(struct rule *rule, const struct hcl_item *item, struct error *err) {
    if (!json_is_array(item->value))
        return hcl_error(item, err, "capabilities must be a list of strings");
    size_t index;
    json_t *element;
    json_array_foreach (item->value, index, element) {
        const char *name = json_string_value(element);
        if (!name)
            return hcl_error(item, err, "capabilities must be a list of strings");
        if (text_equal(name, DENY))
            rule->grants.denied = true;
        else if (!grant_capability(rule, name))
            return hcl_error(item, err, "\"%s\" is not a %s capability", name,
                             kinds[rule->kind].name);
    }
    return 0;
}

static int read_commands(struct rule *rule, const struct hcl_item *item, struct error *err) {
    if (rule->grants.commands)
        return hcl_error(item, err, "allow_exec is set twice");
    rule->grants.commands = json_incref(item->value);
    return command_patterns_check(item, err);
}

static const char *attributes_of(enum rule_kind kind) {
    if (kind == RULE_NAMESPACE)
        return "policy, capabilities and allow_exec";
    return rule_kind_has_label(kind) ? "policy and capabilities" : "policy";
}

/* orch has no variables, so the block grants nothing; it only has to have the right shape. */
static int check_variables(struct hcl_item *item, struct error *err) {
    CLEANUP(vec_clear) struct vec blocks = {0};
    CLEANUP(vec_clear) struct vec paths = {0};
    if (hcl_blocks(item, 0, &blocks, err) < 0)
        return -1;
    VEC_EACH (struct hcl_item, block, &blocks)
        VEC_EACH (struct hcl_item, path, &block->body) {
            if (!is_named(path, "path"))
                return hcl_error(path, err, "variables holds only path blocks");
            if (hcl_blocks(path, 1, &paths, err) < 0)
                return -1;
        }
    return 0;
}

/* Unknown attributes are refused: a misspelt "deny" must not pass for an empty rule. */
static int read_body(struct rule *rule, const struct hcl_item *block, struct error *err) {
    const char *kind = kinds[rule->kind].name;
    bool has_label = rule_kind_has_label(rule->kind);
    int policies = 0, lists = 0;
    VEC_EACH (struct hcl_item, item, &block->body) {
        int result;
        if (json_is_null(item->value))
            continue;
        if (is_named(item, "policy"))
            result = policies++ ? hcl_error(item, err, "policy is set twice")
                                : read_shorthand(rule, item, err);
        else if (is_named(item, "capabilities") && has_label)
            result = lists++ ? hcl_error(item, err, "capabilities is set twice")
                             : read_capabilities(rule, item, err);
        else if (is_named(item, "allow_exec") && rule->kind == RULE_NAMESPACE)
            result = read_commands(rule, item, err);
        else if (is_named(item, "variables") && rule->kind == RULE_NAMESPACE)
            result = check_variables(item, err);
        else
            result = hcl_error(item, err, "a %s block takes %s, not \"%s\"", kind,
                               attributes_of(rule->kind), item->name);
        if (result < 0)
            return -1;
    }
    return has_label || policies ? 0 : hcl_error(block, err, "a %s block needs a policy", kind);
}

static int read_blocks(enum rule_kind kind, struct hcl_item *item, struct vec *rules,
                       struct error *err) {
    const char *punctuation = kinds[kind].label_punctuation;
    CLEANUP(vec_clear) struct vec blocks = {0};
    if (hcl_blocks(item, punctuation ? 1 : 0, &blocks, err) < 0)
        return -1;
    VEC_EACH (struct hcl_item, block, &blocks) {
        struct rule *rule = NEW(struct rule);
        rule->kind = kind;
        rule->label = xstrdup(punctuation ? block->labels.items[0] : "");
        vec_push(rules, rule);
        if (punctuation && !is_acl_name(rule->label, punctuation))
            return hcl_error(block, err, "a %s label is 1 to %d letters, digits or any of \"%s\"",
                             kinds[kind].name, MAX_ACL_NAME_BYTES, punctuation);
        if (read_body(rule, block, err) < 0)
            return -1;
    }
    return 0;
}

static int read_item(struct hcl_item *item, struct vec *rules, struct error *err) {
    CLEANUP(strings_clear) struct strings choices = {0};
    for (enum rule_kind kind = 0; kind < RULE_KIND_COUNT; kind++) {
        if (is_named(item, kinds[kind].name))
            return json_is_null(item->value) ? 0 : read_blocks(kind, item, rules, err);
        strings_add(&choices, kinds[kind].name);
    }
    AUTO_FREE char *list = strings_join(&choices, ", ");
    return hcl_error(item, err, "\"%s\" is not one of %s", item->name, list);
}

int rules_parse(const char *policy_name, const char *text, struct vec *rules, struct error *err) {
    CLEANUP(hcl_freep) struct hcl_item *file = hcl_parse(policy_name, span_of_text(text), err);
    if (!file)
        return -1;
    VEC_EACH (struct hcl_item, item, &file->body)
        if (read_item(item, rules, err) < 0)
            return -1;
    return rules->count ? 0 : hcl_error(file, err, "the policy has no rules");
}

void rules_clear(struct vec *rules) {
    VEC_EACH (struct rule, rule, rules) {
        json_decref(rule->grants.commands);
        free(rule->label);
        free(rule);
    }
    vec_clear(rules);
}
