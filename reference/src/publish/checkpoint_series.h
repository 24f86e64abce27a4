// Publishes what is new among several checkpoints, so that the same command can run again and again.
#pragma once

#include "publish/folder_publisher.h"

namespace pulsepack {

// Does the work of Publisher::publish_all().
void publish_series(FolderPublisher& publisher, std::span<const fs::path> paths, StepOptions options,
                    const std::function<void(const Published&)>& on_published);

}  // namespace pulsepack
