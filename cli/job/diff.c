#include "cli/job/diff.h"

#include "base/record.h"
#include "base/text.h"
#include "cli/core/output.h"

static bool is_changed(const json_t *diff) {
    return !text_equal(json_text_at(diff, "Type"), "None");
}

static const char *sign_of(const json_t *diff) {
    const char *type = json_text_at(diff, "Type");
    return text_equal(type, "Added") ? "+" : text_equal(type, "Deleted") ? "-" : "~";
}

static void print_field(const json_t *field, int indent) {
    const char *sign = sign_of(field), *name = json_text_at(field, "Name");
    const char *old = json_text_at(field, "Old"), *new = json_text_at(field, "New");
    if (*sign == '~')
        print_line("%*s~ %s: \"%s\" => \"%s\"", indent, "", name, old, new);
    else
        print_line("%*s%s %s: \"%s\"", indent, "", sign, name, *sign == '+' ? new : old);
}

/* Of what is added or deleted whole, only the name is shown. */
static void print_part(const char *kind, const json_t *diff, int indent) {
    static const char *const lists[][2] = {
        {"Objects", "Block"}, {"TaskGroups", "Group"}, {"Tasks", "Task"}};
    if (!is_changed(diff))
        return;
    print_line("%*s%s %s \"%s\"", indent, "", sign_of(diff), kind,
               json_text_at(diff, indent ? "Name" : "ID"));
    if (*sign_of(diff) != '~' && !text_equal(kind, "Block"))
        return;
    size_t index;
    json_t *each;
    json_array_foreach (json_object_get(diff, "Fields"), index, each)
        if (is_changed(each))
            print_field(each, indent + 2);
    for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
        json_array_foreach (json_object_get(diff, lists[i][0]), index, each)
            print_part(lists[i][1], each, indent + 2);
}

void print_job_diff(const json_t *diff) {
    if (json_is_object(diff))
        print_part("Job", diff, 0);
}
