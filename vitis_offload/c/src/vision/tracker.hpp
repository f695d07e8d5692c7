// Follows boxes from frame to frame, by the method of ByteTrack (Zhang et al., 2022). It allocates nothing.
#pragma once

#include "vision/core.hpp"

// Of a tracker's state, which the caller owns. All zeros is one that has seen no frame.
VISION_API int32_t vision_tracker_bytes();

// The score down to which vision_track should be given boxes: a doubtful one may continue a track.
VISION_API float vision_tracker_floor(float confidence);

// Takes the next frame's boxes, best first. Each gets its track's id, from 1 up, or 0 if it belongs to none. Only a box
// that reaches `confidence` starts a track, and after the first frame that gets its id when it is seen again.
VISION_API void vision_track(void* state, const offload_box* boxes, int32_t count, float confidence, int32_t* ids);
