// Runs a finished job's probes: rewinds a sequence, has the scheduler feed it the probe, and sums the scores.
#pragma once

#include "core/job.h"
#include "core/scheduler.h"
#include "sampler/sampler.h"

namespace plateau {

// Gives the job its probes, or refuses it if they do not fit its answers.
void start_probes(Job& job, Probes probes, Model& model);
// For a piece of the job's current probe. After the last probe it reports them all, and ends the job.
void score_probe(const Piece& piece, Model& model, Sampler& sampler, Listener& listener);

}  // namespace plateau
