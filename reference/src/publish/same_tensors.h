// Telling a container that was only saved again, with other notes, from one with other weights.
#pragma once

#include "publish/folder_publisher.h"

namespace pulsepack {

// Whether all of the save's model lies in containers whose tensors are those of the step, or in files that
// are the step's. It reads the step's containers from the store.
bool has_same_tensors(FolderPublisher& publisher, const TrainerSave& save, const ChainView& view,
                      const StepRecord& record);

}  // namespace pulsepack
