_target_: smoothstep.Smoothstep
ease: 0.5
