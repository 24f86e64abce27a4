// Credentials that the machine or the container is given: ECS, EKS Pod Identity, EC2 and Compute Engine.
//
// Each is empty if this is no such place, and throws if its service fails. An instance's metadata service is
// asked only if its address is configured, or if the firmware says whose instance this is, so that no other
// machine waits for one.
#pragma once

#include "store/aws_profile.h"
#include "store/credentials.h"

namespace pulsepack {

std::optional<Credentials> container_credentials(const Fetcher& fetcher);
// `is_named` says that a profile asks for this source.
std::optional<Credentials> ec2_instance_credentials(const AwsProfile& profile, bool is_named,
                                                    const Fetcher& fetcher);
std::optional<Credentials> compute_engine_credentials(const Fetcher& fetcher);

}  // namespace pulsepack
