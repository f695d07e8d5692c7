// A session's use of the vision core, and what it found in the last frame.
#pragma once

#include "frames/preprocess.hpp"

namespace offload {

offload_options default_options(const Manifest& manifest);

class Detector {
 public:
  explicit Detector(const Manifest& manifest) : manifest_(manifest) {}

  // The outputs must last for as long as masks are asked for.
  offload_prediction detect(std::vector<vision::Tensor> outputs, const FittedFrame& frame,
                            const offload_options& options);
  offload_options options_to_track(offload_options options) const;
  // Keeps only those boxes of the last `detect` that are in a track.
  offload_prediction followed(offload_prediction found, float confidence);
  void forget_tracks() { tracker_.clear(); }
  void mask(size_t box, offload_buffer mask) const;
  // When the outputs are about to be overwritten.
  void forget() { boxes_.clear(); }

 private:
  void check(int32_t result) const;

  const Manifest& manifest_;
  vision::Detector detector_{};
  std::vector<vision::Program> programs_;
  std::vector<vision::Tensor> outputs_;
  vision::Placement placements_[2]{};
  std::vector<offload_box> boxes_;
  std::vector<float> extras_;
  std::vector<int32_t> tracker_, ids_;
};

}  // namespace offload
