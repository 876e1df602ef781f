//! Whole-machine mode, and what changes the whole machine.

mod guest_only {
    use std::process::Command;

    use crate::accounting::assert_time_agrees_with_the_kernel;
    use crate::lifecycle::assert_twins_apart;
    use crate::support::programs::{folder, program};
    use crate::support::{
        Recorder, Recording, Running, Setting, eventually, profiler, record, record_script,
        recorder, require_guest, run,
    };

    const SECOND_CPU: &str = "/sys/devices/system/cpu/cpu1/online";

    fn record_machine(meanwhile: impl FnOnce()) -> Recording {
        require_guest();
        let recorder = Recorder::start(&mut recorder());
        meanwhile();
        recorder.stop()
    }

    fn burn(twin: &str, cpu_mask: &str, millis: &str) {
        run(Command::new("taskset")
            .arg(cpu_mask)
            .arg(folder("twins.c").join(twin))
            .arg(millis));
    }

    #[test]
    fn whole_machine_has_old_and_new_processes_and_kernel_threads() {
        let _old = Running::ready(Command::new(program("chain.c")).arg("60000"));
        let recording = record_machine(|| {
            burn("alpha", "3", "500");
            // Tearing down a network namespace is work for a kernel thread.
            run(Command::new("sh").args(["-ec", "for n in $(seq 40); do unshare --net true; done"]));
        });
        recording.assert_whole(&["main", "outer", "inner"]);
        recording.assert_whole(&["main", "alpha_entry", "alpha_work"]);
        let in_kernel_threads = recording.only(|stack| stack.has("kthread_[k]"));
        assert!(in_kernel_threads.total() > 0, "{recording}");
        let is_all_kernel = |stack: &crate::support::Stack| {
            stack.frames.iter().all(|frame| frame.ends_with("_[k]"))
        };
        assert!(
            in_kernel_threads.stacks.iter().all(is_all_kernel),
            "{in_kernel_threads}"
        );
    }

    #[test]
    fn soft_interrupts_on_an_idle_cpu_are_shown_and_idleness_is_not() {
        let _steering = Setting::new("/sys/class/net/lo/queues/rx-0/rps_cpus", "2");
        let _sender = Running::ready(&mut Command::new(program("softirq.c")));
        let recording = record_machine(|| std::thread::sleep(std::time::Duration::from_secs(4)));
        let idle = recording.only(|stack| stack.process.starts_with("swapper"));
        idle.assert_share(0.9, |stack| {
            stack.has_part("do_softirq") || stack.has_part("handle_softirqs")
        });
        assert!(
            idle.count(|stack| stack.has("net_rx_action_[k]")) >= 10,
            "{idle}"
        );
    }

    #[test]
    fn cpu_that_goes_offline_and_returns_is_sampled() {
        let recording = record_machine(|| {
            burn("alpha", "2", "400");
            drop(Setting::new(SECOND_CPU, "0"));
            burn("omega", "2", "3000");
        });
        assert_twins_apart(&recording);
    }

    #[test]
    fn cpu_that_starts_offline_is_sampled() {
        let offline = Setting::new(SECOND_CPU, "0");
        let recording = record_machine(|| {
            drop(offline);
            burn("alpha", "2", "3000");
        });
        recording.assert_whole(&["main", "alpha_entry", "alpha_work"]);
    }

    #[test]
    fn cpu_time_stays_right_when_the_kernel_lowers_its_sample_rate() {
        let _limit = Setting::new("/proc/sys/kernel/perf_event_max_sample_rate", "100");
        assert_time_agrees_with_the_kernel(&record(program("ratio.c"), &[]));
    }

    #[test]
    fn reused_pid_takes_neither_names_nor_scope_from_its_last_owner() {
        require_guest();
        let as_one_pid =
            r#"run() { echo 9000 > /proc/sys/kernel/ns_last_pid; "$@" & [ $! = 9001 ]; wait; }"#;
        let script = format!(
            r#"{as_one_pid}; for n in 1 2 3; do run "$0/alpha" 100; run "$0/omega" 100; done"#
        );
        assert_twins_apart(&record_script(&script, folder("twins.c")));

        let script = format!(r#"{as_one_pid}; read go; run "$0/alpha" 300; echo done; read go"#);
        let mut command = Command::new("sh");
        command.args(["-ec", &script]).arg(folder("twins.c"));
        let mut member = Running::start(
            command
                .stdin(std::process::Stdio::piped())
                .stdout(std::process::Stdio::piped()),
        );
        let recorder = Recorder::start(recorder().args(["--pid", &member.pid().to_string()]));
        std::io::Write::write_all(member.0.stdin.as_mut().unwrap(), b"go\n").unwrap();
        std::io::Read::read_exact(member.0.stdout.as_mut().unwrap(), &mut [0; 5]).unwrap();
        run(Command::new("sh")
            .args(["-ec", &format!(r#"{as_one_pid}; run "$0/omega" 300"#)])
            .arg(folder("twins.c")));
        let recording = recorder.stop();
        recording.assert_whole(&["alpha_entry", "alpha_work"]);
        assert_eq!(
            recording.count(|stack| stack.process == "omega"),
            0,
            "{recording}"
        );
    }

    #[test]
    fn module_loaded_after_the_start_is_named() {
        require_guest();
        run(Command::new("rmmod").arg("overlay"));
        let script = r#"insmod /run/modules/*overlay*
            mkdir one two merged; (cd one; touch $(seq 300))
            unshare --mount sh -ec 'mount -t overlay overlay -o lowerdir=one:two merged
                python3 -c "import os, time
end = time.process_time() + 2
while time.process_time() < end: os.listdir(\"merged\")"'"#;
        let recording = record_script(script, "sh");
        let listing = recording.only(|stack| stack.has("iterate_dir_[k]"));
        listing.assert_share(0.5, |stack| stack.has_part("ovl_iterate"));
    }

    #[test]
    fn agent_profiles_the_whole_machine_by_default() {
        require_guest();
        let _target = Running::ready(Command::new(program("chain.c")).arg("600000"));
        let _agent = Running::start(profiler().arg("agent"));
        eventually("the hot stack", || {
            let table = profiler()
                .args(["top", "--stacks"])
                .output()
                .unwrap()
                .stdout;
            let table = String::from_utf8(table).unwrap();
            (table.contains("inner") && table.contains("outer")).then_some(())
        });
    }

    #[test]
    fn kernel_code_that_comes_and_goes_has_its_own_names() {
        // Each program is gone, and the next one in its place, before the profile is written.
        let _hidden = Setting::new("/proc/sys/kernel/kptr_restrict", "2");
        let recording = record_script(
            r#"for name in first second; do ln -s "$0" $name; ./$name $name; done"#,
            program("late_bpf.c"),
        );
        for name in ["first", "second"] {
            let in_bpf =
                recording.only(|stack| stack.process == name && stack.has_part("test_run"));
            in_bpf.assert_share(0.5, |stack| stack.has_part(&format!("_{name}_[k]")));
            in_bpf.assert_share(1.0, |stack| {
                stack.frames.iter().all(|frame| {
                    !frame.starts_with("bpf_prog_")
                        || frame.contains(name)
                        || frame.contains("_run")
                })
            });
        }
    }
}
