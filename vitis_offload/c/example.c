/* example BUNDLE PHOTO.ppm: prints classes, boxes, points, text or a row, or writes mask.pgm, depth.bin or output.bin.
 * Building the bundle again keeps your edits of this file, as example.c.yours. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "offload.h"

/* A product would take its frames from a camera. */
static uint8_t* read_ppm(const char* path, int* width, int* height) {
  FILE* file = fopen(path, "rb");
  uint8_t* pixels = NULL;
  int white = 0;
  if (!file) return NULL;
  if (fscanf(file, "P6 %5d %5d %3d%*c", width, height, &white) == 3 && *width > 0 && *height > 0 && white == 255) {
    size_t count = (size_t)*width * (size_t)*height;
    if ((pixels = malloc(3 * count)) && fread(pixels, 3, count, file) != count) free(pixels), pixels = NULL;
  }
  fclose(file);
  return pixels;
}

#define MASK_START "P5\n# from offload's example\n"

static int is_our_mask(const char* path) {
  char start[sizeof MASK_START] = "";
  FILE* file = fopen(path, "rb");
  int same = file && fread(start, 1, sizeof start - 1, file) && !strcmp(start, MASK_START);
  if (file) fclose(file);
  return same;
}

/* Under the first of mask.pgm, mask2.pgm and so on that is nobody else's file. */
static void save(const char* stem, const char* suffix, const char* header, const void* data, size_t bytes) {
  char path[64];
  FILE* file = NULL;
  for (int count = 1; !file && (count == 1 || errno == EEXIST); count++) {
    snprintf(path, sizeof path, "%s%.0d%s", stem, count > 1 ? count : 0, suffix);
    file = fopen(path, is_our_mask(path) ? "wb" : "wbx");
  }
  int written = file && fputs(header, file) >= 0 && fwrite(data, 1, bytes, file) == bytes;
  printf(file && !fclose(file) && written ? "wrote %s\n" : "could not write %s\n", path);
}

/* What a box has besides: a mask, which is made only now, or keypoints, or an angle. */
static offload_status print_more(offload_session* session, const offload_frame* frame, const offload_prediction* found,
                                 size_t box) {
  for (size_t i = 0; i < found->keypoint_count; i++) {
    offload_keypoint point = found->keypoints[box * found->keypoint_count + i];
    printf("  keypoint %.2f %.2f %.4f\n", point.x, point.y, point.visibility);
  }
  if (found->rotated) printf("  angle %.4f\n", found->rotated[box].angle);
  if (!found->has_masks) return OFFLOAD_OK;
  size_t pixels = (size_t)frame->width * (size_t)frame->height, area = 0;
  uint8_t* mask = malloc(pixels);
  offload_status status = offload_mask(session, box, (offload_buffer){mask, pixels});
  for (size_t i = 0; !status && i < pixels; i++) area += mask[i];
  printf("  mask %zu pixels\n", area);
  free(mask);
  return status;
}

static offload_status predict(const offload_model* model, offload_session* session, const offload_frame* frame) {
  offload_prediction found;
  offload_status status = offload_predict(session, frame, NULL, &found);
  for (size_t i = 0; i < found.class_count && i < 5; i++) {
    offload_class best = found.classes[i];
    printf("class %d %.4f %s\n", best.class_id, best.score, offload_class_name(model, best.class_id));
  }
  for (size_t i = 0; !status && i < found.box_count; i++) {
    offload_box box = found.boxes[i];
    printf("box %d %.4f %.2f %.2f %.2f %.2f %s\n", box.class_id, box.score, box.x0, box.y0, box.x1, box.y1,
           offload_class_name(model, box.class_id));
    status = print_more(session, frame, &found, i);
  }
  for (size_t i = 0; !status && offload_describe(model)->task == OFFLOAD_POINTS && i < found.keypoint_count; i++) {
    printf("point %.2f %.2f %.4f\n", found.keypoints[i].x, found.keypoints[i].y, found.keypoints[i].visibility);
  }
  for (size_t i = 0; i < found.embedding_size; i++) printf("embedding %.9g\n", found.embedding[i]);
  if (found.text) printf("text %.4f %s\n", found.text_score, found.text);
  if (found.depth) save("depth", ".bin", "", found.depth, sizeof(float) * (size_t)frame->width * (size_t)frame->height);
  char header[64];
  snprintf(header, sizeof header, MASK_START "%d %d 255\n", found.mask_width, found.mask_height);
  if (found.mask) save("mask", ".pgm", header, found.mask, (size_t)found.mask_width * (size_t)found.mask_height);
  return status;
}

/* Any other model with one input and one output. */
static offload_status run(const offload_model* model, offload_session* session, const offload_frame* frame) {
  const offload_description* about = offload_describe(model);
  offload_buffer input = {malloc(about->inputs[0].bytes), about->inputs[0].bytes};
  offload_buffer output = {malloc(about->outputs[0].bytes), about->outputs[0].bytes};
  offload_status status = offload_preprocess(model, frame, input);
  if (!status) status = offload_run(session, &input, 1, &output, 1);
  if (!status) save("output", ".bin", "", output.data, output.bytes);
  free(input.data), free(output.data);
  return status;
}

int main(int count, char** arguments) {
  offload_model* model = NULL;
  offload_session* session = NULL;
  offload_frame frame = {NULL, 0, 0, 0, OFFLOAD_RGB};
  uint8_t* pixels = count == 3 ? read_ppm(arguments[2], &frame.width, &frame.height) : NULL;
  if (!pixels) return fputs("usage: example BUNDLE PHOTO.ppm (binary, 8-bit, without comments)\n", stderr), 2;
  frame.pixels = pixels;

  int failed = offload_open(arguments[1], &model) || offload_start(model, &session);
  if (!failed) {
    const offload_description* about = offload_describe(model);
    if (about->timing_only) fputs("This bundle is for timing only, and its outputs mean nothing.\n", stderr);
    failed = (about->task == OFFLOAD_RAW || about->task == OFFLOAD_IMAGE ? run : predict)(model, session, &frame);
  }
  if (failed) fprintf(stderr, "%s\n", offload_last_error());
  offload_stop(session);
  offload_close(model);
  free(pixels);
  return failed ? 2 : 0;
}
