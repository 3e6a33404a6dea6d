#include "base/clock.h"
#include "base/file.h"
#include "base/record.h"
#include "base/text.h"
#include "cli/audit/log_reader.h"
#include "cli/audit/verifier.h"
#include "cli/core/commands.h"
#include "cli/core/output.h"
#include "model/audit_link.h"

struct input {
    struct log_reader reader;
    int64_t time_ns;         /* of its first line, or 0 */
    struct audit_link first; /* zeroed if that line has none */
};

static void inputs_clear(struct vec *inputs) {
    VEC_EACH (struct input, input, inputs) {
        log_reader_deinit(&input->reader);
        free(input);
    }
    vec_clear(inputs);
}

static int input_open(struct input *input, const char *path, struct error *err) {
    struct span line;
    if (log_reader_init(&input->reader, path, err) < 0 ||
        log_reader_peek(&input->reader, &line, err) < 0)
        return -1;
    json_auto_t *fields = json_loadb((const char *)line.data, line.len, JSON_ALLOW_NUL, NULL);
    struct error ignored;
    if (time_parse(json_text_at(fields, "Time"), &input->time_ns, &ignored) < 0)
        input->time_ns = 0;
    struct audit_link first;
    if (audit_link_read(line, &first))
        input->first = first;
    return 0;
}

static int by_time(const void *left, const void *right) {
    const struct input *a = *(void *const *)left, *b = *(void *const *)right;
    return (a->time_ns > b->time_ns) - (a->time_ns < b->time_ns);
}

/* A shell lists audit.log* newest first. Within a chain the numbers decide, as a clock may jump. */
static void put_in_order(struct vec *inputs) {
    if (inputs->count)
        qsort(inputs->items, inputs->count, sizeof(void *), by_time);
    for (size_t i = 0; i < inputs->count; i++) {
        for (size_t j = i + 1; j < inputs->count; j++) {
            struct input *a = inputs->items[i], *b = inputs->items[j];
            if (text_equal(a->first.chain, b->first.chain) && b->first.seq < a->first.seq) {
                inputs->items[i] = b;
                inputs->items[j] = a;
            }
        }
    }
}

static int read_lines(struct log_reader *reader, struct verifier *verifier, struct error *err) {
    struct span line;
    int more;
    for (; (more = log_reader_peek(reader, &line, err)) > 0; log_reader_skip(reader))
        verifier_take(verifier, reader->name, reader->line_number, line);
    return more;
}

static int verify(const struct invocation *invocation, struct error *err) {
    static const struct {
        int status;
        const char *text;
    } verdicts[] = {[FINDING_NOTE] = {0, "Intact."},
                    [FINDING_BREAK] = {2, "No damage was found, but the chain does not cover all."},
                    [FINDING_DAMAGE] = {1, "Damaged."}};
    CLEANUP(verifier_deinit) struct verifier verifier = {0};
    VEC_EACH (char, pin, flag_list(invocation, "pin")) {
        if (strlen(pin) != SHA256_HEX_DIGITS || pin[strspn(pin, "0123456789abcdef")])
            return error_set(err, ERR_INVALID,
                             "-pin takes a line's Hash: 64 lower-case hex digits");
        verifier_expect(&verifier, pin);
    }
    descriptors_raise_limit();
    CLEANUP(inputs_clear) struct vec inputs = {0};
    VEC_EACH (char, path, &invocation->args) {
        struct input *input = NEW(struct input);
        vec_push(&inputs, input);
        if (input_open(input, path, err) < 0)
            return -1;
    }
    put_in_order(&inputs);
    VEC_EACH (struct input, input, &inputs)
        if (read_lines(&input->reader, &verifier, err) < 0)
            return -1;
    enum finding worst = verifier_finish(&verifier);
    print_line("%s", verdicts[worst].text);
    return verdicts[worst].status;
}

const struct command audit_verify_command = {
    .name = "audit verify",
    .arguments = "FILE...",
    .summary = "Find changed, removed or reordered lines in audit logs.",
    .details = "The files may be of several servers, and in any order; - is standard input. It\n"
               "prints each chain's newest hash. Keep that elsewhere and give it to -pin later:\n"
               "without it, a log that was cut short or rewritten whole looks intact. The exit\n"
               "status is 1 for damage, and 2 for a break that may be innocent.\n"
               "\n"
               "  orch audit verify /var/lib/orch/audit.log*\n"
               "  zcat audit.log.3.gz audit.log.2.gz | orch audit verify - audit.log.1 audit.log\n",
    .flags =
        (const struct flag[]){
            {"pin", FLAG_LIST, "HASH", "Fail unless a line has this hash. May be repeated."},
            {0},
        },
    .min_args = 1,
    .max_args = -1,
    .run = verify,
};
