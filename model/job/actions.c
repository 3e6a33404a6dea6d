#include "model/job/actions.h"

#include "base/text.h"
#include "model/check.h"

#define MAX_ACTIONS 100

int actions_validate(const struct task *task, struct error *err) {
    if (check_range("the number of actions", (int64_t)task->actions.count, 0, MAX_ACTIONS, err) < 0)
        return -1;
    CLEANUP(strings_clear) struct strings names = {0};
    VEC_EACH (const struct task_action, action, &task->actions) {
        if (check_name("action name", action->name, " ", err) < 0)
            return -1;
        if (strings_contain(&names, action->name))
            return error_set(err, ERR_INVALID, "two actions are named \"%s\"", action->name);
        if (!*action->command)
            return error_set(err, ERR_INVALID, "action \"%s\" has no command", action->name);
        strings_add(&names, action->name);
    }
    return 0;
}

void actions_list(const struct group *group, json_t *list) {
    VEC_EACH (const struct task, task, &group->tasks) {
        VEC_EACH (const struct task_action, action, &task->actions) {
            json_t *entry = record_encode(&task_action_type, action);
            json_set_text(entry, "TaskName", task->name);
            json_set_text(entry, "TaskGroupName", group->name);
            json_array_append_new(list, entry);
        }
    }
}

int actions_find(const json_t *list, const char *task, const char *name, struct strings *command,
                 struct error *err) {
    CLEANUP(strings_clear) struct strings others = {0};
    const json_t *entry, *argument;
    size_t i, j;
    json_array_foreach (list, i, entry) {
        if (!text_equal(json_text_at(entry, "TaskName"), task))
            continue;
        if (!text_equal(json_text_at(entry, "Name"), name)) {
            strings_add(&others, json_text_at(entry, "Name"));
            continue;
        }
        strings_add(command, json_text_at(entry, "Command"));
        json_array_foreach (json_object_get(entry, "Args"), j, argument)
            strings_add(command, json_string_value(argument) ?: "");
        return 0;
    }
    AUTO_FREE char *names = strings_join(&others, ", ");
    return error_set(err, ERR_NOT_FOUND, "task \"%s\" has no action \"%.128s\"%s%s", task, name,
                     others.count ? ", only: " : "", names);
}
