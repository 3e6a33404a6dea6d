#include "model/job/template.h"

#include "model/check.h"
#include "model/job/task_path.h"
#include "model/job/template_text.h"

#define MAX_TEMPLATES 100
#define MAX_DELIMITER_BYTES 32

static const struct field template_fields[] = {
    FIELD(template, data, "EmbeddedTmpl", FIELD_STRING),
    FIELD(template, source, "SourcePath", FIELD_STRING),
    FIELD(template, destination, "DestPath", FIELD_STRING),
    FIELD(template, perms, "Perms", FIELD_STRING),
    FIELD(template, uid, "Uid", FIELD_INT, .initial = -1),
    FIELD(template, gid, "Gid", FIELD_INT, .initial = -1),
    FIELD(template, left_delimiter, "LeftDelim", FIELD_STRING),
    FIELD(template, right_delimiter, "RightDelim", FIELD_STRING),
    FIELD(template, is_env, "Envvars", FIELD_BOOL),
};
const struct record_type template_type = RECORD_TYPE(template, template_fields);

static const struct job_field wait_schema[] = {
    ROW_VALUE("min", "Min", HCL_DURATION),
    ROW_VALUE("max", "Max", HCL_DURATION),
    {0},
};

static const struct job_field change_script_schema[] = {
    ROW_VALUE("command", "Command", HCL_STRING),
    ROW_VALUE("args", "Args", HCL_STRINGS),
    ROW_VALUE("timeout", "Timeout", HCL_DURATION),
    ROW_VALUE("fail_on_error", "FailOnError", HCL_BOOL),
    {0},
};

const struct job_field template_schema[] = {
    ROW_VALUE("data", "EmbeddedTmpl", HCL_STRING),
    ROW_VALUE("source", "SourcePath", HCL_STRING),
    ROW_VALUE("destination", "DestPath", HCL_STRING),
    ROW_VALUE("perms", "Perms", HCL_STRING),
    ROW_VALUE("uid", "Uid", HCL_INT),
    ROW_VALUE("gid", "Gid", HCL_INT),
    ROW_VALUE("left_delimiter", "LeftDelim", HCL_STRING),
    ROW_VALUE("right_delimiter", "RightDelim", HCL_STRING),
    ROW_VALUE("env", "Envvars", HCL_BOOL),
    /* These have no effect on a template whose result never changes, so they are not stored. */
    ROW_VALUE("change_mode", "ChangeMode", HCL_STRING),
    ROW_BLOCK("change_script", "ChangeScript", change_script_schema),
    ROW_VALUE("change_signal", "ChangeSignal", HCL_STRING),
    ROW_VALUE("error_on_missing_key", "ErrMissingKey", HCL_BOOL),
    ROW_VALUE("once", "Once", HCL_BOOL),
    ROW_VALUE("splay", "Splay", HCL_DURATION),
    ROW_VALUE("vault_grace", "VaultGrace", HCL_DURATION),
    ROW_BLOCK("wait", "Wait", wait_schema),
    {0},
};

unsigned template_mode(const struct template *template) {
    return *template->perms ? strtoul(template->perms, NULL, 8) & 0777 : 0644;
}

static const char *no_variable(void *ctx, const char *name) {
    return NULL;
}

static int check_template(const struct task *task, const struct template *template,
                          struct error *err) {
    const char *perms = template->perms;
    if (!*template->data == !*template->source)
        return error_set(err, ERR_INVALID, "either data or source must be given");
    if (!*template->destination)
        return error_set(err, ERR_INVALID, "destination must be given");
    if (*template->source == '/')
        return error_set(err, ERR_INVALID, "source must be a file in the task's folder");
    if (perms[strspn(perms, "01234567")] || strtoul(perms, NULL, 8) > 07777)
        return error_set(err, ERR_INVALID, "perms must be an octal mode such as \"644\"");
    if (task_path_check("destination", task->name, template->destination, err) < 0 ||
        task_path_check("source", task->name, template->source, err) < 0 ||
        check_range("uid", template->uid, -1, UINT32_MAX - 1, err) < 0 ||
        check_range("gid", template->gid, -1, UINT32_MAX - 1, err) < 0 ||
        check_text("left_delimiter", template->left_delimiter, MAX_DELIMITER_BYTES, err) < 0 ||
        check_text("right_delimiter", template->right_delimiter, MAX_DELIMITER_BYTES, err) < 0)
        return -1;
    AUTO_BUF struct buf unused = {0};
    const struct template_scope scope = {template->left_delimiter, template->right_delimiter,
                                         .look_up = no_variable};
    return template_render(template->data, &scope, &unused, err);
}

int templates_validate(const struct task *task, struct error *err) {
    if (check_range("the number of templates", (int64_t)task->templates.count, 0, MAX_TEMPLATES,
                    err) < 0)
        return -1;
    for (size_t i = 0; i < task->templates.count; i++)
        if (check_template(task, task->templates.items[i], err) < 0)
            return error_wrap(err, "template %zu", i + 1);
    return 0;
}
