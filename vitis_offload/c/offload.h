/* Runs a vitis-offload bundle on the DPU, from C or C++, with no Python.
 *
 * Errors. A function that can fail returns a status, and offload_last_error() then tells the cause. Nothing throws.
 * VART's aborts, at a time-out for one, become statuses too, by a handler of SIGABRT that leaves any other abort to
 * the handler before it. After one, every run fails until the process is started again.
 *
 * Threads. Any number of threads may share a model. A session serves one thread at a time, so make one for each; they
 * are spread over the DPU's cores. The first offload_open of a bundle on a board proves it in a forked child, so open
 * the first model before other threads use VART.
 */
#ifndef OFFLOAD_H
#define OFFLOAD_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  OFFLOAD_OK = 0,
  OFFLOAD_BAD_ARGUMENT,
  OFFLOAD_BAD_BUNDLE,   /* missing, damaged or unfinished */
  OFFLOAD_NEWER_FORMAT, /* build against that bundle's own c folder */
  OFFLOAD_WRONG_FINGERPRINT,
  OFFLOAD_DPU_BUSY, /* another process holds it */
  OFFLOAD_DPU_FAILED,
  OFFLOAD_OUT_OF_MEMORY,
  OFFLOAD_FAILED,
  OFFLOAD_DPU_HUNG /* by this run or an earlier one. A reboot clears it. */
} offload_status;

/* Of the calling thread's last failure. It lasts until that thread's next one. */
const char* offload_last_error(void);

/* ---- Models ---- */

typedef struct offload_model offload_model;

typedef enum {
  OFFLOAD_RAW, /* also for a task that is newer than this library */
  OFFLOAD_CLASSIFY,
  OFFLOAD_SEGMENT,
  OFFLOAD_DETECT,
  OFFLOAD_IMAGE,
  OFFLOAD_DEPTH,
  OFFLOAD_POINTS,
  OFFLOAD_TEXT,
  OFFLOAD_EMBED
} offload_task;

/* An input or output, as the original model has it: dense, with the last axis varying fastest. */
typedef struct {
  const char* name;
  const char* dtype; /* as NumPy spells it, such as "float32" */
  size_t rank;
  const int64_t* shape;
  size_t bytes;
} offload_tensor;

typedef struct {
  const char* name;
  offload_task task;
  uint64_t fingerprint;
  int cores;       /* of the DPU: as many sessions can run at once */
  int timing_only; /* if so it is a trial build, whose outputs mean nothing */
  size_t input_count, output_count;
  const offload_tensor *inputs, *outputs;
  int hardware;        /* 0 at a desk, where the answers are a DPU's and the times are not */
  const char* program; /* "tuned" or "serial"; "" if none runs on a DPU */
} offload_description;

/* Checks the format version, every checksum and the fingerprint first. On failure *model is NULL. */
offload_status offload_open(const char* folder, offload_model** model);

/* Its sessions go on working. NULL is allowed. */
void offload_close(offload_model* model);

/* Both last until offload_close. A class that has no name gets "". */
const offload_description* offload_describe(const offload_model* model);
const char* offload_class_name(const offload_model* model, int class_id);

/* ---- Sessions ---- */

typedef struct offload_session offload_session;

offload_status offload_start(const offload_model* model, offload_session** session);
void offload_stop(offload_session* session); /* NULL is allowed */

/* The caller's memory, of any alignment. `bytes` must be the tensor's. */
typedef struct {
  void* data;
  size_t bytes;
} offload_buffer;

/* The whole model: every DPU subgraph, and the CPU part. The buffers are in the description's order. */
offload_status offload_run(offload_session* session, const offload_buffer* inputs, size_t input_count,
                           const offload_buffer* outputs, size_t output_count);

/* ---- Frames ---- */

/* YUV is BT.601 from 16 to 235, as in OpenCV, and has an even width. NV12 has an even height too, and its second plane
 * right after the last row of the first. */
typedef enum { OFFLOAD_BGR, OFFLOAD_RGB, OFFLOAD_NV12, OFFLOAD_YUYV, OFFLOAD_NV12_APART } offload_order;

/* At any size. For a cv::Mat m: {m.data, m.cols, m.rows, m.step, OFFLOAD_BGR}. */
typedef struct {
  const uint8_t* pixels;
  int width, height;
  size_t row_bytes; /* 0 if the rows have no gaps */
  offload_order order;
} offload_frame;

/* For NV12 whose second plane lies elsewhere, as from a video decoder. Pass &planes.frame, with OFFLOAD_NV12_APART. */
typedef struct {
  offload_frame frame;
  const uint8_t* chroma; /* its rows are as far apart as the frame's */
} offload_planes;

/* Resizes and normalises a frame into the model's first input, for offload_run. */
offload_status offload_preprocess(const offload_model* model, const offload_frame* frame, offload_buffer input);

typedef struct {
  float confidence; /* a box must score more than this; offload_default_options has the bundle's */
  float iou;        /* of two boxes of a class that overlap by more, the worse goes */
} offload_thresholds;

/* All that a detector can be told. Start from offload_default_options. */
typedef struct {
  float confidence, iou;
  int max_boxes;
  int agnostic;       /* a box suppresses those of other classes too */
  const int* classes; /* the only ones that are wanted, or NULL for all */
  size_t class_count;
} offload_options;

offload_options offload_default_options(const offload_model* model);

typedef struct {
  int class_id;
  float score;
} offload_class;

typedef struct {
  float x0, y0, x1, y1; /* in the frame's pixels */
  float score;
  int class_id;
} offload_box;

typedef struct {
  float x, y, visibility;
} offload_keypoint;

typedef struct {
  float angle;         /* in radians, from x towards y */
  float corners[4][2]; /* x and y, which may lie outside the frame */
} offload_rotated;

/* Only the task's own part is set. The arrays belong to the session, and last until its next call. */
typedef struct {
  size_t class_count;
  const offload_class* classes; /* all of them, best first */
  int mask_width, mask_height;  /* the frame's, unless the bundle crops it */
  const uint8_t* mask;          /* a class for each pixel */
  size_t box_count;
  const offload_box* boxes; /* best first */
  size_t keypoint_count; /* of each box: those of box i start at keypoints[i * keypoint_count] */
  const offload_keypoint* keypoints; /* the task of points has one such run, and no box */
  const offload_rotated* rotated; /* for each box, which is then the upright one around it; or NULL */
  int has_masks;                  /* if so, offload_mask makes each box's */
  const int32_t* ids;             /* of each box's track, from offload_track; or NULL */
  const float* depth;             /* for each of the frame's pixels; NaN where the bundle crops it */
  const char* text;               /* in UTF-8 */
  float text_score;
  size_t embedding_size;
  const float* embedding;
} offload_prediction;

/* For any task but raw and image. `thresholds` may be NULL. On failure the prediction is empty. */
offload_status offload_predict(offload_session* session, const offload_frame* frame,
                               const offload_thresholds* thresholds, offload_prediction* prediction);
/* The same, with all of a detector's options, or NULL. */
offload_status offload_detect(offload_session* session, const offload_frame* frame, const offload_options* options,
                              offload_prediction* prediction);

/* The same for a stream's next frame: the boxes that are being followed, with their ids. A session follows one stream,
 * until offload_forget_tracks. */
offload_status offload_track(offload_session* session, const offload_frame* frame, const offload_options* options,
                             offload_prediction* prediction);
void offload_forget_tracks(offload_session* session); /* NULL is allowed */

/* The mask of a box of the session's last prediction: a byte for each of the frame's pixels, 1 on the object. */
offload_status offload_mask(const offload_session* session, size_t box, offload_buffer mask);

/* ---- Regions ---- */

/* A part of a frame, by x and y of its points: 2 for a box; 4 corners, clockwise from the top left, which are
 * straightened; or a face's 5, the eyes, the nose and the mouth's corners, which are aligned. */
typedef struct {
  int point_count;
  float points[5][2];
  float margin; /* the share of its size to add on each side */
} offload_region;

/* For a box of a detector's prediction: its face's points, its corners, or else the box. No box gives no points. */
offload_region offload_region_of(const offload_prediction* found, size_t box, float margin);

/* As offload_detect, for any task that offload_predict takes. The prediction is in the frame's pixels, and a map is of
 * the frame's size. A region may reach outside the frame, and one that holds no pixels gives an empty prediction. */
offload_status offload_predict_region(offload_session* session, const offload_frame* frame,
                                      const offload_region* region, const offload_options* options,
                                      offload_prediction* prediction);

#ifdef __cplusplus
}
#endif
#endif
