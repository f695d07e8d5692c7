// A growing array of plain data. std::vector would need the C++ library, and throw.
#pragma once

#include <cstdlib>

namespace vision {

template <typename Item>
class List {
 public:
  List() = default;
  List(const List&) = delete;
  ~List() { std::free(items_); }

  // Without memory, the item is dropped and the list has failed.
  void add(const Item& item) {
    if (size_ == room_) {
      void* larger = failed ? nullptr : std::realloc(items_, (2 * room_ + 64) * sizeof(Item));
      if ((failed = !larger)) return;
      items_ = static_cast<Item*>(larger), room_ = 2 * room_ + 64;
    }
    items_[size_++] = item;
  }
  Item* begin() const { return items_; }
  Item* end() const { return items_ + size_; }
  Item& operator[](size_t index) const { return items_[index]; }
  size_t size() const { return size_; }

  bool failed = false;

 private:
  Item* items_ = nullptr;
  size_t size_ = 0, room_ = 0;
};

}  // namespace vision
