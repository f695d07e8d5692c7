/* Uses each function of the C API, as the tests tell it to. A frame is a file of BGR pixels whose rows have gaps.
 *
 * run BUNDLE: input<i>.<thread> to output<i>.<thread>, on two threads, and wrong arguments.
 * preprocess W H BUNDLE...: the frame to BUNDLE/input.
 * predict W H CONFIDENCE IOU BUNDLE...: prints each one's status and message, or its boxes.
 * detect W H BUNDLE: prints the boxes and all that they have, with each option set, and writes their masks.
 * track W H BUNDLE: prints ids, as the frame moves.
 * yuv W H BUNDLE: as predict, for each order of YUV.
 */
#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "offload.h"

enum { GAP = 5, THREADS = 2, MOST_TENSORS = 8 };

static void must(offload_status status) {
  if (status) fprintf(stderr, "%d %s\n", status, offload_last_error()), exit(2);
}

static void transfer(const char* name, const char* mode, offload_buffer buffer) {
  FILE* file = fopen(name, mode);
  assert(file);
  size_t done = *mode == 'r' ? fread(buffer.data, 1, buffer.bytes, file) : fwrite(buffer.data, 1, buffer.bytes, file);
  assert(done == buffer.bytes);
  fclose(file);
}

/* At an odd address, which the API allows. */
static offload_buffer new_buffer(size_t bytes) { return (offload_buffer){(char*)malloc(bytes + 1) + 1, bytes}; }
static void free_buffer(offload_buffer buffer) { free((char*)buffer.data - 1); }

typedef struct {
  offload_session* session;
  offload_buffer inputs[MOST_TENSORS], outputs[MOST_TENSORS];
  size_t input_count, output_count;
} job;

static void* work(void* argument) {
  job* own = argument;
  must(offload_run(own->session, own->inputs, own->input_count, own->outputs, own->output_count));
  return NULL;
}

static void misuse(job* own) {
  offload_buffer short_input = {own->inputs[0].data, 1};
  offload_session* none = own->session;
  offload_prediction prediction;
  assert(offload_run(own->session, &short_input, 1, own->outputs, own->output_count) == OFFLOAD_BAD_ARGUMENT);
  assert(offload_run(own->session, own->inputs, own->input_count, own->outputs, 0) == OFFLOAD_BAD_ARGUMENT);
  assert(offload_run(NULL, NULL, 0, NULL, 0) == OFFLOAD_BAD_ARGUMENT && strstr(offload_last_error(), "NULL"));
  assert(offload_start(NULL, &none) == OFFLOAD_BAD_ARGUMENT && !none && offload_open(NULL, NULL));
  assert(offload_predict(own->session, &(offload_frame){NULL, 4, 4, 0, OFFLOAD_BGR}, NULL, &prediction) ==
         OFFLOAD_BAD_ARGUMENT);
  assert(offload_predict(own->session, &(offload_frame){own->inputs[0].data, 4, -1, 0, OFFLOAD_BGR}, NULL,
                         &prediction) == OFFLOAD_BAD_ARGUMENT);
  offload_stop(NULL);
  offload_close(NULL);
}

static void describe(const offload_tensor* tensors, size_t count, offload_buffer* buffers, int print) {
  for (size_t i = 0; i < count; i++) {
    buffers[i] = new_buffer(tensors[i].bytes);
    if (!print) continue;
    printf("%s %s", tensors[i].name, tensors[i].dtype);
    for (size_t axis = 0; axis < tensors[i].rank; axis++) printf(" %d", (int)tensors[i].shape[axis]);
    puts("");
  }
}

static void run(const char* folder) {
  offload_model* model;
  job jobs[THREADS];
  pthread_t threads[THREADS];
  char name[64];
  must(offload_open(folder, &model));
  const offload_description* about = offload_describe(model);
  for (int t = 0; t < THREADS; t++) {
    must(offload_start(model, &jobs[t].session));
    describe(about->inputs, jobs[t].input_count = about->input_count, jobs[t].inputs, t == 0);
    describe(about->outputs, jobs[t].output_count = about->output_count, jobs[t].outputs, t == 0);
    for (size_t i = 0; i < about->input_count; i++) {
      sprintf(name, "input%zu.%d", i, t);
      transfer(name, "rb", jobs[t].inputs[i]);
    }
  }
  offload_close(model); /* its sessions must go on */
  misuse(&jobs[0]);
  for (int t = 0; t < THREADS; t++) pthread_create(&threads[t], NULL, work, &jobs[t]);
  for (int t = 0; t < THREADS; t++) {
    pthread_join(threads[t], NULL);
    offload_stop(jobs[t].session);
    for (size_t i = 0; i < jobs[t].input_count; i++) free_buffer(jobs[t].inputs[i]);
    for (size_t i = 0; i < jobs[t].output_count; i++) {
      sprintf(name, "output%zu.%d", i, t);
      transfer(name, "wb", jobs[t].outputs[i]);
      free_buffer(jobs[t].outputs[i]);
    }
  }
}

static void preprocess(const char* folder, const offload_frame* frame) {
  offload_model* model;
  char name[4096];
  must(offload_open(folder, &model));
  offload_buffer input = new_buffer(offload_describe(model)->inputs[0].bytes);
  must(offload_preprocess(model, frame, input));
  snprintf(name, sizeof name, "%s/input", folder);
  transfer(name, "wb", input);
  free_buffer(input);
  offload_close(model);
}

static void predict(const char* folder, const offload_frame* frame, offload_thresholds thresholds) {
  offload_model* model = NULL;
  offload_session* session = NULL;
  offload_prediction found = {0};
  offload_status status = offload_open(folder, &model);
  if (!status) status = offload_start(model, &session);
  if (!status) status = offload_predict(session, frame, &thresholds, &found);
  printf("status %d %s\n", status, status ? offload_last_error() : "");
  for (const offload_box* box = found.boxes; found.box_count--; box++) {
    printf("box %d %f %f %f %f %f\n", box->class_id, box->score, box->x0, box->y0, box->x1, box->y1);
  }
  offload_stop(session);
  offload_close(model);
}

static void detect(const char* folder, const offload_frame* frame) {
  offload_model* model;
  offload_session* session;
  offload_prediction found;
  must(offload_open(folder, &model));
  must(offload_start(model, &session));
  offload_options options = offload_default_options(model);
  options.classes = (const int[]){0, 2, 99}, options.class_count = 3;
  assert(offload_detect(session, frame, &options, &found) == OFFLOAD_BAD_ARGUMENT);
  options.confidence = 0.3f, options.max_boxes = 9, options.agnostic = 1, options.class_count = 2;
  must(offload_detect(session, frame, &options, &found));
  size_t pixels = (size_t)frame->width * frame->height;
  offload_buffer masks = new_buffer(found.box_count * pixels);
  for (size_t i = 0; i < found.box_count; i++) {
    const offload_box* box = &found.boxes[i];
    printf("box %d %f %f %f %f %f\n", box->class_id, box->score, box->x0, box->y0, box->x1, box->y1);
    for (size_t at = i * found.keypoint_count; at < (i + 1) * found.keypoint_count; at++) {
      printf("point %f %f %f\n", found.keypoints[at].x, found.keypoints[at].y, found.keypoints[at].visibility);
    }
    if (found.rotated) printf("rotated %f", found.rotated[i].angle);
    for (int at = 0; found.rotated && at < 8; at++) printf(" %f", found.rotated[i].corners[at / 2][at % 2]);
    puts("");
    assert(!offload_mask(session, i, (offload_buffer){(char*)masks.data + i * pixels, pixels}) == found.has_masks);
  }
  assert(offload_mask(session, found.box_count, (offload_buffer){masks.data, pixels}) == OFFLOAD_BAD_ARGUMENT);
  if (found.has_masks) transfer("masks", "wb", masks);
  free_buffer(masks);
  offload_stop(session);
  offload_close(model);
}

/* Three frames of a model with keypoints, and one more after forgetting. */
static void track(const char* folder, const offload_frame* frame) {
  offload_model* model;
  offload_session* session;
  offload_prediction found;
  must(offload_open(folder, &model));
  must(offload_start(model, &session));
  for (int turn = 0; turn < 4; turn++) {
    offload_frame moved = *frame;
    moved.pixels += 3 * 2 * turn, moved.width -= 8;
    if (turn == 3) offload_forget_tracks(session);
    must(offload_track(session, &moved, NULL, &found));
    for (size_t i = 0; i < found.box_count; i++) {
      printf("id %d %f %f\n", (int)found.ids[i], found.boxes[i].x0, found.keypoints[i * found.keypoint_count].x);
    }
  }
  offload_stop(session);
  offload_close(model);
}

/* The same bytes as NV12, in one piece and in two, and as YUYV. */
static void yuv(const char* folder, offload_frame frame) {
  offload_planes planes = {frame, NULL};
  planes.frame.height /= 2, planes.frame.order = OFFLOAD_NV12;
  predict(folder, &planes.frame, (offload_thresholds){0.1f, 0.6f});
  planes.frame.order = OFFLOAD_NV12_APART, planes.chroma = frame.pixels + (planes.frame.height + 2) * frame.row_bytes;
  predict(folder, &planes.frame, (offload_thresholds){0.1f, 0.6f});
  frame.order = OFFLOAD_YUYV;
  predict(folder, &frame, (offload_thresholds){0.1f, 0.6f});
  frame.width--;
  predict(folder, &frame, (offload_thresholds){0.1f, 0.6f});
}

int main(int count, char** words) {
  if (!strcmp(words[1], "run")) return run(words[2]), 0;
  int width = atoi(words[2]), height = atoi(words[3]), predicts = !strcmp(words[1], "predict");
  offload_buffer pixels = new_buffer((size_t)height * (3 * width + GAP));
  offload_frame frame = {pixels.data, width, height, 3 * width + GAP, OFFLOAD_BGR};
  transfer("frame", "rb", pixels);
  for (int i = predicts ? 6 : 4; i < count; i++) {
    if (predicts) predict(words[i], &frame, (offload_thresholds){atof(words[4]), atof(words[5])});
    else if (!strcmp(words[1], "detect")) detect(words[i], &frame);
    else if (!strcmp(words[1], "track")) track(words[i], &frame);
    else if (!strcmp(words[1], "yuv")) yuv(words[i], frame);
    else preprocess(words[i], &frame);
  }
  free_buffer(pixels);
  return 0;
}
