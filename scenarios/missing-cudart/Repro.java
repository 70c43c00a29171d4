import org.tensorflow.EagerSession;
import org.tensorflow.TensorFlow;
import org.tensorflow.op.Ops;

/** Succeeds with or without CUDA. Only TensorFlow's log tells that the runtime was not found. */
public class Repro {
    public static void main(String[] args) {
        try (EagerSession session = EagerSession.create()) {
            Ops tf = Ops.create(session);
            int sum = tf.math.add(tf.constant(1), tf.constant(2)).asTensor().getInt();
            System.out.println("TF " + TensorFlow.version() + " computed " + sum);
        }
    }
}
