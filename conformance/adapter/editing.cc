#include "editing.h"

#include "pulsepack/publish.h"
#include "pulsepack/rewind.h"
#include "pulsepack/rotate_key.h"
#include "pulsepack/tags.h"

namespace pulsepack {

Json serve_insert(const Json& request) {
  Publisher publisher(store_at(request, "store"), {.writer = {.key = key_of(request)}}, impatient());
  publisher.publish(text_at(request, "path"), {.step = step_of(request), .insert = true});
  return {};
}

Json serve_restate(const Json& request) {
  rewind(*store_at(request, "store"), selector_of(request), {.key = key_of(request)}, impatient());
  return {};
}

Json serve_rotate(const Json& request) {
  rotate_key(*store_at(request, "store"), {.key = key_of(request)}, key_of(request, "new_key").value(),
             impatient());
  return {};
}

Json serve_set_tag(const Json& request) {
  set_tag(*store_at(request, "store"), text_at(request, "name"), selector_of(request),
          {.key = key_of(request)}, impatient());
  return {};
}

Json serve_remove_tag(const Json& request) {
  delete_tag(*store_at(request, "store"), text_at(request, "name"), {.key = key_of(request)}, impatient());
  return {};
}

}  // namespace pulsepack
