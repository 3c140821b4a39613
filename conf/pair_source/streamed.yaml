_target_: rectiflow.data.streamed.StreamedPairs # for data=dataset
