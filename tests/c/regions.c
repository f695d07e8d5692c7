/* regions W H BUNDLE FINDER: prints BUNDLE's predictions for the regions in the file `regions`, and then for the first
 * two boxes that FINDER finds, and writes their maps to the file `maps`. The frame is the file `frame`, in the order
 * that ORDER numbers. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "offload.h"

static void must(offload_status status) {
  if (status) fprintf(stderr, "%d %s\n", status, offload_last_error()), exit(2);
}

static offload_session* started(const char* folder) {
  offload_model* model;
  offload_session* session;
  must(offload_open(folder, &model));
  must(offload_start(model, &session));
  offload_close(model);
  return session;
}

static void report(offload_session* session, const offload_frame* frame, offload_region region, FILE* maps) {
  static uint8_t mask[1 << 16];
  size_t pixels = (size_t)frame->width * frame->height;
  offload_prediction found;
  must(offload_predict_region(session, frame, &region, NULL, &found));
  puts("region");
  for (size_t i = 0; i < found.class_count; i++) printf("scores %f\n", found.classes[i].score);
  for (size_t i = 0; i < found.box_count; i++) {
    printf("boxes %f %f %f %f\n", found.boxes[i].x0, found.boxes[i].y0, found.boxes[i].x1, found.boxes[i].y1);
    if (found.rotated) printf("angles %f\n", found.rotated[i].angle);
    for (int at = 0; found.rotated && at < 8; at++) printf("corners %f\n", found.rotated[i].corners[at / 2][at % 2]);
    if (found.has_masks) must(offload_mask(session, i, (offload_buffer){mask, pixels})), fwrite(mask, 1, pixels, maps);
  }
  for (size_t i = 0; i < found.keypoint_count * (found.boxes ? found.box_count : 1); i++)
    printf("keypoints %f %f %f\n", found.keypoints[i].x, found.keypoints[i].y, found.keypoints[i].visibility);
  if (found.text) printf("text %s\n", found.text);
  if (found.mask) fwrite(found.mask, found.mask_width, found.mask_height, maps);
  if (found.depth) fwrite(found.depth, sizeof(float), pixels, maps);
}

int main(int count, char** words) {
  static uint8_t pixels[3 << 16];
  FILE *given = fopen("frame", "rb"), *regions = fopen("regions", "rb"), *maps = fopen("maps", "wb");
  assert(count == 5 && given && regions && maps && fread(pixels, 1, sizeof pixels, given));
  offload_frame frame = {pixels, atoi(words[1]), atoi(words[2]), 0, (offload_order)atoi(getenv("ORDER"))};
  offload_session *session = started(words[3]), *finder = started(words[4]);
  offload_region region;
  while (fread(&region, sizeof region, 1, regions)) report(session, &frame, region, maps);

  offload_prediction found, none;
  must(offload_detect(finder, &frame, NULL, &found));
  for (size_t box = 0; box < 2; box++) report(session, &frame, offload_region_of(&found, box, 0.25f), maps);
  region = offload_region_of(&found, found.box_count, 0);
  assert(offload_predict_region(session, &frame, &region, NULL, &none) == OFFLOAD_BAD_ARGUMENT);
  region = offload_region_of(&found, 0, -1);
  assert(offload_predict_region(session, &frame, &region, NULL, &none) == OFFLOAD_BAD_ARGUMENT);
  assert(offload_predict_region(session, &frame, NULL, NULL, &none) == OFFLOAD_BAD_ARGUMENT);
  fclose(given), fclose(regions), fclose(maps);
  offload_stop(session), offload_stop(finder);
  return 0;
}
