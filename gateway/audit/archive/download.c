#include "gateway/audit/archive/download.h"

#include "base/text.h"
#include "gateway/audit/archive/layout.h"

#define MAX_FILES_TRIED 16 /* for one excerpt, however many are empty or damaged */

struct download {
    struct downloader *downloader;
    char *folder;
    struct vec pieces; /* in the order of their names */
    struct segment_names files;
    size_t tried;
    struct error outage;
};

static bool is_same_file(struct segment_name a, struct segment_name b) {
    return a.began_ns == b.began_ns && a.first == b.first;
}

static void add_piece(void *ctx, const char *name) {
    struct download *download = ctx;
    AUTO_FREE struct piece *piece = NEW(struct piece);
    const struct segment_names *files = &download->files;
    if (!piece_name_parse(name, piece))
        return;
    if (!files->count || !is_same_file(files->items[files->count - 1], piece->file))
        segment_names_add(&download->files, piece->file);
    vec_push(&download->pieces, TAKE(piece));
}

/* The piece that goes furthest from a place in the file, or NULL. */
static const struct piece *piece_at(const struct download *download, struct segment_name file,
                                    int64_t place) {
    const struct piece *best = NULL;
    VEC_EACH (struct piece, piece, &download->pieces)
        if (is_same_file(piece->file, file) && piece->start <= place &&
            piece->end > (best ? best->end : place))
            best = piece;
    return best;
}

static char *key_of(const struct download *download, const struct piece *piece) {
    AUTO_FREE char *name = piece_name_format(*piece);
    return xasprintf("%s%s", download->folder, name);
}

static int join_pieces(struct download *download, struct segment_name name, struct buf *file,
                       struct error *err) {
    for (const struct piece *piece; (piece = piece_at(download, name, (int64_t)file->len));) {
        AUTO_FREE char *key = key_of(download, piece);
        file->len = (size_t)piece->start;
        if (s3_get(&download->downloader->s3, key, (size_t)(piece->end - piece->start), file, err) <
            0)
            return -1;
        if (file->len != (size_t)piece->end)
            return error_set(err, ERR_INVALID, "an object is too short");
    }
    return 0;
}

static int read_file(void *ctx, struct segment_name name, struct buf *entries, struct error *err) {
    struct download *download = ctx;
    struct downloader *downloader = download->downloader;
    if (download->outage.code)
        return -1;
    if (++download->tried > MAX_FILES_TRIED)
        return error_set(err, ERR_INVALID, "too many files are damaged");
    struct piece whole = {name, .end = 0};
    for (const struct piece *piece; (piece = piece_at(download, name, whole.end));)
        whole.end = piece->end;
    AUTO_FREE char *key = key_of(download, &whole);
    if (!downloader->last_key || !text_equal(downloader->last_key, key)) {
        free(TAKE(downloader->last_key));
        buf_clear(&downloader->last_file);
        if (join_pieces(download, name, &downloader->last_file, err) < 0) {
            if (err->code != ERR_INVALID)
                download->outage = *err;
            return -1;
        }
        downloader->last_key = TAKE(key);
    }
    struct span file = buf_span(&downloader->last_file);
    if (segment_take_header(&file, err) < 0)
        return -1;
    buf_append(entries, file);
    return 0;
}

void download_excerpt(struct downloader *downloader, const char *recording_name, int64_t from,
                      struct excerpt *excerpt) {
    AUTO_FREE char *name = folder_of_recording(recording_name);
    AUTO_FREE char *folder = xasprintf(RECORDINGS_FOLDER "%s/", name);
    struct download download = {downloader, .folder = folder};
    if (s3_list(&downloader->s3, folder, "", MAX_OBJECTS_OF_RECORDING, add_piece, &download,
                &excerpt->problem) == 0)
        excerpt_choose(&download.files, from, read_file, &download, excerpt);
    VEC_EACH (struct piece, piece, &download.pieces)
        free(piece);
    vec_clear(&download.pieces);
    free(download.files.items);
}

void downloader_deinit(struct downloader *downloader) {
    fetcher_deinit(&downloader->s3.fetcher);
    free(downloader->last_key);
    buf_clear(&downloader->last_file);
}
