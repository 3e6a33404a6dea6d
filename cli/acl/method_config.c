#include "cli/acl/method_config.h"

#include <strings.h>

#include "auth/auth_method.h"
#include "base/text.h"
#include "cli/core/spec.h"

/* Agents skip a key that they do not know, so a misspelt BoundAudiences would bind nothing. */
static int check_key(const char *key, struct error *err) {
    CLEANUP(strings_clear) struct strings known = {0};
    for (size_t i = 0; i < auth_method_config_type.field_count; i++)
        strings_add(&known, auth_method_config_type.fields[i].key);
    /* For a Nomad region. */
    strings_add(&known, "OIDCClientAssertion");
    strings_add(&known, "VerboseLogging");
    VEC_EACH (const char, name, &known)
        if (strcasecmp(name, key) == 0)
            return 0;
    AUTO_FREE char *suggestion = suggestion_for(key, (const char *const *)known.items);
    return error_set(err, ERR_INVALID, "\"%s\" is no setting of an auth method's config%s", key,
                     suggestion);
}

static const char *syntax_fault(const json_error_t *syntax) {
    if (json_error_code(syntax) == json_error_duplicate_key)
        return "this key is there twice";
    if (json_error_code(syntax) == json_error_invalid_utf8)
        return "not UTF-8 text";
    if (json_error_code(syntax) == json_error_premature_end_of_input)
        return "the JSON ends too soon";
    return "not JSON, which has straight double quotes, \\n for a line break in a string, no "
           "comments, and no comma after the last item";
}

static json_t *parse(struct buf *text, struct error *err) {
    if (strlen(buf_text(text)) != text->len) {
        error_set(err, ERR_INVALID, "not UTF-8 text");
        return NULL;
    }
    json_error_t syntax;
    json_auto_t *config = json_loads(buf_text(text), JSON_REJECT_DUPLICATES, &syntax);
    if (!config) {
        error_set(err, ERR_INVALID, "line %d, column %d: %s", syntax.line, syntax.column,
                  syntax_fault(&syntax));
        return NULL;
    }
    if (!json_is_object(config)) {
        error_set(err, ERR_INVALID, "must be a JSON object");
        return NULL;
    }
    const char *key;
    json_t *value;
    json_object_foreach (config, key, value)
        if (check_key(key, err) < 0)
            return NULL;
    return json_incref(config);
}

json_t *method_config_read(const char *source, struct error *err) {
    const char *path = text_equal(source, "-") ? source : text_after(source, "@");
    AUTO_BUF struct buf text = {0};
    if (path && input_read(path, &text, err) < 0)
        return NULL;
    if (!path && !strchr(source, '{')) {
        error_set(err, ERR_INVALID, "-config takes JSON, @FILE, or - for standard input");
        return NULL;
    }
    if (!path)
        buf_printf(&text, "%s", source);
    json_t *config = parse(&text, err);
    if (!config)
        error_wrap(err, "%s", path ? input_name(path) : "-config");
    return config;
}
