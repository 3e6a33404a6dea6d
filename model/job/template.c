#include "model/job/template.h"

static const struct field template_fields[] = {
    FIELD(template, destination, "DestPath", FIELD_STRING),
};
const struct record_type template_type = RECORD_TYPE(template, template_fields);

const struct job_field template_schema[] = {
    ROW_VALUE("destination", "DestPath", HCL_STRING),
    {0},
};

int templates_validate(const struct task *task, struct error *err) {
    return task->templates.count ? error_set(err, ERR_INVALID, JOB_REFUSED_FORMAT, "template") : 0;
}
