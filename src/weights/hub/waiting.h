#pragma once

namespace keel::weights {

/// Where a StopSignals has noted a signal, throws the failure that ends the process with its status. Anywhere else the
/// signal itself has ended it. Either way, a later download goes on from the bytes so far.
void stop_if_signalled();

/// Sleeps, but heeds such a signal.
void pause_for(double seconds);

}  // namespace keel::weights
