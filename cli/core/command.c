#include "cli/core/command.h"

#include <inttypes.h>

#include "base/text.h"

struct given_flag {
    const struct flag *flag;
    struct strings values;
};

const struct flag api_flags[] = {
    {"address", FLAG_STRING, "URL", "The agent's address. $ORCH_ADDR, or http://127.0.0.1:4646."},
    {"token", FLAG_STRING, "SECRET",
     "An ACL token; others can see flags. $ORCH_TOKEN, or that of orch login."},
    {"region", FLAG_STRING, "NAME", "The region to ask. $ORCH_REGION, or the agent's own."},
    {"namespace", FLAG_STRING, "NAME", "The namespace; * lists all. $ORCH_NAMESPACE, or default."},
    {"ca-cert", FLAG_STRING, "FILE", "The CA that signed the agent's certificate. $ORCH_CACERT."},
    {"ca-path", FLAG_STRING, "DIR", "A folder of such CAs, if there is no -ca-cert. $ORCH_CAPATH."},
    {"client-cert", FLAG_STRING, "FILE", "A certificate to show the agent. $ORCH_CLIENT_CERT."},
    {"client-key", FLAG_STRING, "FILE", "That certificate's key. $ORCH_CLIENT_KEY."},
    {"tls-server-name", FLAG_STRING, "NAME",
     "The name to expect in the agent's certificate. $ORCH_TLS_SERVER_NAME."},
    {"tls-skip-verify", FLAG_BOOL, NULL,
     "Trust any certificate, and so anyone in between. $ORCH_SKIP_VERIFY."},
    {0},
};

const struct flag list_flags[] = {
    {"filter", FLAG_STRING, "EXPR", "Only the entries that match, as in 'Name contains \"web\"'."},
    {0},
};

void command_collect_flags(const struct command *command, struct vec *flags) {
    const struct flag *tables[] = {command->flags, command->lists ? list_flags : NULL,
                                   command_calls_api(command) ? api_flags : NULL};
    for (size_t i = 0; i < ARRAY_SIZE(tables); i++)
        for (const struct flag *flag = tables[i]; flag && flag->name; flag++)
            if (!command->is_about_login || !text_equal(flag->name, "token"))
                vec_push(flags, (void *)flag);
}

static const struct flag *find_flag(const struct command *command, const char *name,
                                    struct error *err) {
    CLEANUP(vec_clear) struct vec flags = {0};
    CLEANUP(strings_clear) struct strings known = {0};
    command_collect_flags(command, &flags);
    VEC_EACH (const struct flag, flag, &flags) {
        if (text_equal(flag->name, name))
            return flag;
        strings_add(&known, flag->name);
    }
    const char *nearest = known.count ? nearest_name(name, (const char *const *)known.items) : NULL;
    if (nearest)
        error_set(err, ERR_INVALID, "unknown flag -%s; did you mean -%s?", name, nearest);
    else
        error_set(err, ERR_INVALID, "unknown flag -%s", name);
    return NULL;
}

static struct given_flag *find_given(const struct invocation *invocation, const char *name) {
    VEC_EACH (struct given_flag, given, &invocation->flags)
        if (text_equal(given->flag->name, name))
            return given;
    return NULL;
}

static void add_value(struct invocation *invocation, const struct flag *flag, const char *value) {
    struct given_flag *given = find_given(invocation, flag->name);
    if (!given) {
        given = NEW(struct given_flag);
        given->flag = flag;
        vec_push(&invocation->flags, given);
    }
    strings_add(&given->values, value);
}

const struct flag *command_flag(const struct command *command, const char *name) {
    struct error ignored;
    return find_flag(command, name, &ignored);
}

bool invocation_add_flag(struct invocation *invocation, const char *name, const char *value) {
    const struct flag *flag = command_flag(invocation->command, name);
    if (flag)
        add_value(invocation, flag, value);
    return flag;
}

/* Returns how many words it used. */
static int parse_flag(struct invocation *invocation, char *const *words, struct error *err) {
    const char *text = words[0] + (words[0][1] == '-' ? 2 : 1);
    const char *equals = strchr(text, '='), *value = equals ? equals + 1 : NULL;
    AUTO_FREE char *name = xstrndup(text, strcspn(text, "="));
    if (text_equal(name, "h") || text_equal(name, "help")) {
        invocation->wants_help = true;
        return 1;
    }
    const struct flag *flag = find_flag(invocation->command, name, err);
    if (!flag)
        return -1;
    if (flag->kind == FLAG_BOOL) {
        bool on = true;
        if (value && !text_to_bool(value, &on))
            return error_set(err, ERR_INVALID, "-%s takes true or false", name);
        value = on ? "true" : "false";
    }
    if (!value && !words[1])
        return error_set(err, ERR_INVALID, "-%s needs a value", name);
    add_value(invocation, flag, value ? value : words[1]);
    return value ? 1 : 2;
}

static int check_arguments(const struct invocation *invocation, struct error *err) {
    const struct command *command = invocation->command;
    int count = (int)invocation->args.count;
    if (count < command->min_args)
        return error_set(err, ERR_INVALID, "expected %s", command->arguments);
    if (count && flag_given(invocation, "filter"))
        return error_set(err, ERR_INVALID, "-filter is for the list; give it no argument");
    if (command->max_args < 0 || count <= command->max_args)
        return 0;
    VEC_EACH (const char, arg, &invocation->args)
        if (word_is_flag(arg))
            return error_set(err, ERR_INVALID, "put %.*s before the arguments",
                             (int)strcspn(arg, "="), arg);
    return error_set(err, ERR_INVALID, "too many arguments; expected %s",
                     command->max_args ? command->arguments : "none");
}

int invocation_parse(struct invocation *invocation, const struct command *command,
                     char *const *words, struct error *err) {
    *invocation = (struct invocation){.command = command};
    while (*words && word_is_flag(*words)) {
        if (text_equal(*words, "--")) {
            words++;
            break;
        }
        int used = parse_flag(invocation, words, err);
        if (used < 0)
            return -1;
        if (invocation->wants_help)
            return 0;
        words += used;
    }
    while (*words)
        strings_add(&invocation->args, *words++);
    return check_arguments(invocation, err);
}

void invocation_deinit(struct invocation *invocation) {
    VEC_EACH (struct given_flag, given, &invocation->flags) {
        strings_clear(&given->values);
        free(given);
    }
    vec_clear(&invocation->flags);
    strings_clear(&invocation->args);
}

const struct strings *flag_list(const struct invocation *invocation, const char *name) {
    static const struct strings none;
    const struct given_flag *given = find_given(invocation, name);
    return given ? &given->values : &none;
}

const char *flag_string(const struct invocation *invocation, const char *name,
                        const char *otherwise) {
    const struct strings *values = flag_list(invocation, name);
    return values->count ? values->items[values->count - 1] : otherwise;
}

bool flag_given(const struct invocation *invocation, const char *name) {
    return find_given(invocation, name);
}

bool flag_bool(const struct invocation *invocation, const char *name, bool otherwise) {
    return text_equal(flag_string(invocation, name, otherwise ? "true" : "false"), "true");
}

int flag_int(const struct invocation *invocation, const char *name, int64_t min, int64_t max,
             int64_t *value, struct error *err) {
    const char *text = flag_string(invocation, name, NULL);
    if (text && !text_to_int(text, min, max, value))
        return error_set(err, ERR_INVALID, "-%s takes a whole number from %" PRId64 " to %" PRId64,
                         name, min, max);
    return 0;
}

int flag_pairs(const struct invocation *invocation, const char *name, struct string_map *pairs,
               struct error *err) {
    VEC_EACH (const char, pair, flag_list(invocation, name)) {
        size_t key_len = strcspn(pair, "=");
        AUTO_FREE char *key = xstrndup(pair, key_len);
        if (!key_len || !pair[key_len])
            return error_set(err, ERR_INVALID, "-%s takes KEY=VALUE, not \"%s\"", name, key);
        string_map_set(pairs, key, pair + key_len + 1);
    }
    return 0;
}
