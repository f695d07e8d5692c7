// The boxes that a detector proposes for one frame. A row is decoded only when it is asked for.
#pragma once

#include "vision/family.hpp"
#include "vision/list.hpp"
#include "vision/programs.hpp"

namespace vision {

struct Candidate {
  float score;
  int32_t class_id, table, row;
  int64_t order;  // its row in the model's own output, which breaks ties
};

class Proposals {
 public:
  // Checks all that it will index by. It may leave out the rows that cannot score over `confidence`.
  Proposals(const Detector& detector, const Outputs& outputs, float confidence);

  // Adds those that score enough. In a grid, scores are compared as integers first.
  void passing(const Selection& selection, List<Candidate>& found) const;
  Shape shape(int table, int row) const;
  // One of a row's extra values; in the input's pixels, if it is a keypoint's place.
  float extra(int table, int row, int index) const;

  int failure = 0;
  const Family* family = nullptr;
  List<Table> tables;

 private:
  Cell cell(const Table& table, int row) const;
  void add_tables(const Outputs& outputs, float confidence);

  const Detector& detector_;
  Decoded decoded_;
};

}  // namespace vision
