// Reads the runtime's requests, and queues the supervisor's events.
#include "supervisor.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FRAME_START '\xFE'
#define FRAME_END '\xFF'
// As in services/runtime/supervisor/frames.ts.
#define MAX_REQUEST_BYTES (16 << 20)

struct buffer {
  char *bytes;
  size_t size, room;
};

static void append(struct buffer *buffer, const char *bytes, size_t size) {
  if (size == 0) return;
  if (buffer->size + size > buffer->room) {
    buffer->room = 2 * (buffer->size + size);
    if (!(buffer->bytes = realloc(buffer->bytes, buffer->room))) abort();
  }
  memcpy(buffer->bytes + buffer->size, bytes, size);
  buffer->size += size;
}

static void clear(struct buffer *buffer) {
  free(buffer->bytes);
  *buffer = (struct buffer){0};
}

static void parse_request(char *frame, size_t size, void (*obey)(const struct request *)) {
  if (size == 0 || frame[size - 1] != '\0') return;
  size_t fields = 0;
  for (size_t at = 0; at < size; at++) fields += frame[at] == '\0';
  struct request request = {.verb = frame, .key = "", .record = "", .mark = "", .cwd = ""};
  char **argv = request.argv = calloc(fields, sizeof *argv);
  char **env = request.env = calloc(fields, sizeof *env);
  if (!argv || !env) abort();

  for (char *field = frame + strlen(frame) + 1; field < frame + size; field += strlen(field) + 1) {
    char *value = field + 1;
    if (*field == 'k') request.key = value;
    if (*field == 'r') request.record = value;
    if (*field == 'm') request.mark = value;
    if (*field == 'd') request.cwd = value;
    if (*field == 'u') request.identity = value;
    if (*field == 'a') *argv++ = value;
    if (*field == 'e') *env++ = value;
    if (*field == 'i') request.has_stdin = true;
    if (*field == 's') request.is_spooled = true;
    if (*field == 'n') sscanf(value, "%zu %zu", &request.released[0], &request.released[1]);
    if (*field == 't') request.has_terminal = sscanf(value, "%hu %hu", &request.size.ws_col, &request.size.ws_row) == 2;
  }
  obey(&request);
  free(request.argv);
  free(request.env);
}

void take_requests(const char *bytes, size_t size, void (*obey)(const struct request *)) {
  static struct buffer frame;
  static bool is_in_frame;
  for (const char *end = bytes + size; bytes < end;) {
    const char *mark = bytes;
    while (mark < end && *mark != FRAME_START && *mark != FRAME_END) mark++;
    if (frame.size + (mark - bytes) > MAX_REQUEST_BYTES) is_in_frame = false;
    if (is_in_frame) append(&frame, bytes, mark - bytes);
    if (mark == end) return;
    if (is_in_frame && *mark == FRAME_END) parse_request(frame.bytes, frame.size, obey);
    clear(&frame);
    is_in_frame = *mark == FRAME_START;
    bytes = mark + 1;
  }
}

static struct buffer events;
static size_t events_written;

void tell(const char *format, ...) {
  va_list values;
  char *text;
  va_start(values, format);
  int size = vasprintf(&text, format, values);
  va_end(values);
  if (size < 0) abort();
  append(&events, &(char){FRAME_START}, 1);
  append(&events, text, size);
  append(&events, &(char){FRAME_END}, 1);
  free(text);
}

bool flush_events(void) {
  if (events.size == 0) return false;
  ssize_t written = write(EVENTS_WRITE_FD, events.bytes + events_written, events.size - events_written);
  if (written > 0) events_written += written;
  if (events_written == events.size) discard_events();
  return events.size > 0;
}

void discard_events(void) {
  clear(&events);
  events_written = 0;
}
